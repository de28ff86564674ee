"""Reduces a row to the few facts that summaries need, so that transcripts need not stay in memory."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from pydantic import BaseModel

from parallel_synthesis.runs.store.agreement import EarlyStop, early_stops
from parallel_synthesis.runs.store.cache_use import CacheUse, Joined
from parallel_synthesis.runs.store.cost import charges_of, searches_alone
from parallel_synthesis.transcript.records import (
    AgentRecord,
    Cause,
    Ending,
    Mishap,
    Row,
    Status,
    TextReason,
    ToolCallRecord,
    sample_id,
    task_key,
)
from parallel_synthesis.transcript.usage import Charge, Usage, agents_usage


class ToolUse(BaseModel):
    calls: int = 0
    failures: int = 0
    seconds: float = 0.0
    empty_results: int = 0
    leaks_blocked: int = 0
    service_failures: int = 0
    backends: dict[str, int] = {}

    @classmethod
    def of(cls, call: ToolCallRecord) -> "ToolUse":
        return cls(
            calls=1,
            failures=not call.ok,
            seconds=call.seconds,
            empty_results=call.empty_results,
            leaks_blocked=call.leaks_blocked,
            service_failures=call.service_failures,
            backends=Counter(call.backends),
        )

    def __add__(self, other: "ToolUse") -> "ToolUse":
        sums = {name: value + getattr(other, name) for name, value in self if name != "backends"}
        return ToolUse(**sums, backends=Counter(self.backends) + Counter(other.backends))


@dataclass(frozen=True, slots=True)
class Digest:
    task_id: str
    repeat: int
    task_key: str
    gold: str | None
    level: int | None
    status: Status
    prediction: str
    correct: bool | None
    """None with no gold answer, and for a row that is not scored yet."""
    failure_cause: Cause | None
    mishap: Mishap | None
    unscored_because: str | None
    model_limit: Ending | None
    """What the model met, in a row that it left with no answer."""
    passage: str
    """Questions on the same text have the same one, and tend to stand or fall together."""
    error: str | None
    num_workers: int
    workers_correct: tuple[bool, ...]
    """Of those that were not cancelled, like `answer_groups`."""
    answer_groups: tuple[int | None, ...]
    majority_correct: bool
    vote_tied: bool
    stopped_when_agreed: bool
    early_stops: dict[int, EarlyStop]
    dropped_tokens: int
    """Of the workers' tokens, which did not fit the synthesizer's context."""
    f1: float | None
    scorer: str | None
    """The label of the one that counts."""
    by_scorer: dict[str, bool | None]
    scoring_error: str | None
    gold_key: str
    earlier_gold_keys: frozenset[str]
    """Of the gold answers that it was scored against before they were corrected."""
    ttft_sec: float | None
    cache_prepare_sec: float | None
    rebuild_sec: float | None
    seconds: float
    paused_sec: float
    worker_seconds: float
    attempt: int
    is_degraded: bool
    was_redone: bool
    has_finished_workers: bool
    has_hindered_workers: bool
    workers_digest: str
    worker_errors: int
    input_tokens: int
    output_tokens: int
    prefilled_tokens: int | None
    cached_tokens: int | None
    reasoning_tokens: int | None
    replies_cut_while_thinking: int
    kv_cache: CacheUse
    joined: Joined
    has_synthesizer: bool
    read_as_text: tuple[TextReason, ...]
    """For each worker whose cache parallel_kv did not join, the reason."""
    tools: dict[str, ToolUse]
    worker_charges: tuple[Charge, ...]
    other_charges: tuple[Charge, ...]
    shared_charges: tuple[Charge, ...]
    earlier_charges: tuple[Charge, ...]
    searches_alone: int

    @property
    def sample_id(self) -> str:
        return sample_id(self.task_id, self.repeat)

    @property
    def is_left_out(self) -> bool:
        """Of the accuracy, which it would otherwise be part of."""
        return self.gold is not None and self.mishap is not None

    @property
    def has_gold(self) -> bool:
        """So it is part of the accuracy, now or once it is scored."""
        return self.correct is not None or self.is_left_out

    @property
    def charges(self) -> list[Charge]:
        """What the row would cost if it ran alone, so that methods compare."""
        paid = *self.shared_charges, *self.worker_charges, *self.other_charges
        tokens = [replace(each, usage=each.usage.model_copy(update={"searches": 0})) for each in paid]
        return [*tokens, Charge("answer", Usage(searches=self.searches_alone))]

    @property
    def usage(self) -> Usage:
        """The agents' own."""
        return agents_usage(self.charges)

    def spent(self, *, is_replay: bool) -> list[Charge]:
        """What its own run paid for it: with the attempts that it replaced, and without replayed or shared agents."""
        return [*self.earlier_charges, *self.other_charges, *(() if is_replay else self.worker_charges)]

    @classmethod
    def of(cls, row: Row) -> "Digest":
        gold_key, mishap = row.gold_key, row.mishap
        tools: dict[str, ToolUse] = {}
        for agent in row.agents:
            for call in agent.tool_calls:
                tools[call.name] = tools.get(call.name, ToolUse()) + ToolUse.of(call)
        turns = [turn for agent in row.agents for turn in agent.turns]
        own = [agent for agent in row.agents if not agent.is_shared]
        voters = [worker for worker in row.voters if worker.ending != "cancelled"]
        return cls(
            task_id=row.task_id,
            repeat=row.repeat,
            task_key=task_key(row.question, row.files),
            gold=row.gold,
            level=row.level,
            status=row.status,
            prediction=row.prediction,
            correct=None if mishap else row.correct,
            failure_cause=row.failure_cause,
            mishap=mishap,
            unscored_because=_unscored_because(row) if mishap else None,
            model_limit=row.agents[-1].ending if row.failure_cause == "model" and row.agents else None,
            passage=_passage_of(row),
            error=row.error,
            num_workers=len(row.workers),
            workers_correct=tuple(bool(worker.correct) for worker in voters),
            answer_groups=tuple(worker.answer_group for worker in voters),
            vote_tied=row.vote_tied,
            stopped_when_agreed=row.stopped_when_agreed,
            early_stops=early_stops(row),
            dropped_tokens=sum(handover.dropped_tokens for agent in row.agents for handover in agent.given),
            majority_correct=any(worker.correct for worker in row.workers if worker.role == row.vote),
            f1=None if mishap else row.f1,
            scorer=row.verdicts[-1].label if row.verdicts else None,
            by_scorer={
                verdict.label: None if mishap in ("error", "outage") else verdict.correct
                for verdict in row.verdicts
                if verdict.gold_key == gold_key
            },
            scoring_error=row.scoring_error,
            gold_key=gold_key,
            earlier_gold_keys=frozenset({verdict.gold_key for verdict in row.verdicts} - {gold_key}),
            ttft_sec=row.ttft_sec,
            cache_prepare_sec=row.cache_prepare_sec,
            rebuild_sec=row.rebuild_sec,
            seconds=row.seconds,
            paused_sec=row.paused_sec,
            worker_seconds=max((worker.ended_sec for worker in row.workers), default=0),
            attempt=row.attempt,
            is_degraded=row.status != "error" and bool(row.degraded),
            was_redone=row.was_redone,
            has_finished_workers=any(worker.was_unhindered for worker in row.workers),
            has_hindered_workers=any(worker.failure_cause == "infrastructure" for worker in row.workers),
            workers_digest=workers_digest(row.workers),
            worker_errors=sum(worker.ending == "error" for worker in row.workers),
            input_tokens=sum(agent.input_tokens for agent in row.agents),
            output_tokens=sum(agent.output_tokens for agent in row.agents),
            prefilled_tokens=total(agent.prefilled_tokens for agent in row.agents),
            cached_tokens=total(turn.cached_tokens for turn in turns),
            reasoning_tokens=total(turn.reasoning_tokens for turn in turns),
            replies_cut_while_thinking=sum(turn.cut_while_thinking for turn in turns),
            kv_cache=CacheUse.of_agents(row.agents),
            joined=Joined.of(row.synthesizer),
            has_synthesizer=row.synthesizer is not None,
            read_as_text=tuple(each.text_because for agent in row.agents for each in agent.given if each.text_because),
            tools=tools,
            worker_charges=tuple(charges_of(agent for agent in own if agent.precedes_synthesis)),
            other_charges=(*charges_of(agent for agent in own if not agent.precedes_synthesis), *row.judge_charges),
            shared_charges=tuple(charges_of(agent for agent in row.agents if agent.is_shared)),
            earlier_charges=tuple(row.earlier_charges),
            searches_alone=searches_alone(row.agents),
        )


def _unscored_because(row: Row) -> str:
    lost = (agent.error for agent in row.agents if agent.ending == "error")
    failed = (call.name for agent in row.agents for call in agent.tool_calls if call.service_failures)
    reasons = (
        (row.error if row.status == "error" else None),
        *lost,
        *(f"The service behind {n} failed." for n in failed),
    )
    return next(filter(None, reasons), None) or row.scoring_error or "The cause was not stored."


def _passage_of(row: Row) -> str:
    texts = sorted(each.text for each in row.paragraphs) or sorted(row.file_paths)
    return hashlib.sha256(repr(texts or row.task_id).encode(errors="replace")).hexdigest()[:16]


def workers_digest(workers: Iterable[AgentRecord]) -> str:
    """Of all that they said and were told, which rescoring leaves alone."""
    said = hashlib.sha256()
    for text in (each.content for worker in workers for each in worker.messages):
        said.update(text.encode(errors="replace") + b"\0")
    return said.hexdigest()[:16]


def by_task(digests: Iterable[Digest]) -> dict[str, list[Digest]]:
    """Each task's repeats, in their order."""
    tasks: dict[str, list[Digest]] = {}
    for digest in digests:
        tasks.setdefault(digest.task_id, []).append(digest)
    return {task_id: sorted(repeats, key=lambda digest: digest.repeat) for task_id, repeats in tasks.items()}


def total(counts: Iterable[int | None]) -> int | None:
    """None if no engine gave such a count."""
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
