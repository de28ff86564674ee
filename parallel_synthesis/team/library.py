"""A question, a fork or a join that comes from no benchmark, each as a task of its own."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from parallel_synthesis.engines.backend import shared_length
from parallel_synthesis.errors import TooLong
from parallel_synthesis.kv.layout import SpanShape
from parallel_synthesis.team.agent.budget import reply_reserve
from parallel_synthesis.team.branch import Branch
from parallel_synthesis.team.decision import Decision
from parallel_synthesis.team.forks import Fork, fork, join, with_cache
from parallel_synthesis.team.sample import Sample
from parallel_synthesis.team.solver import Question, Solver
from parallel_synthesis.transcript.records import WORKER_ROLE_PREFIX, AgentRecord, Message

_MOST_CHARS_A_TOKEN = 20


@dataclass(frozen=True)
class Prompt:
    text: str
    context: str


@dataclass(frozen=True)
class Asking(Sample):
    sampling: Mapping[str, float] = field(default_factory=dict)
    """Agents' settings, for this question alone."""

    async def solve(self, solver: Solver, question: Question) -> Decision:
        def sampled(own: Solver) -> Solver:
            return replace(own, settings=replace(own.settings, **self.sampling))  # type: ignore[arg-type]

        solver = replace(sampled(solver), crew=list(map(sampled, solver.crew)))
        check_room(solver, question, "The question")
        return await super().solve(solver, question)


@dataclass(frozen=True)
class Forking(Sample):
    prompts: Sequence[Prompt]
    runs_workers: bool
    branches: list[Branch] = field(default_factory=list)
    """Filled by `solve`."""

    async def solve(self, solver: Solver, question: Question) -> Decision:
        parts = [replace(question, text=each.text, context=each.context) for each in self.prompts]
        for number, part in enumerate(parts, 1):
            check_room(solver, part, f"Prompt {number}")
        solver = replace(solver, config=replace(solver.config, stop_when_agreed=None, approaches="same"))
        if self.runs_workers:
            forked = await fork(solver, question, parts, stage=False)
            self.branches[:] = [await with_cache(solver, branch) for branch in forked.branches]
        else:
            self.branches[:] = await asyncio.gather(*(_read(solver, part) for part in parts))
        return Decision(AgentRecord(name="Fork", role="fork", kind="single", input=""))


@dataclass(frozen=True)
class Joining(Sample):
    branches: Sequence[Branch]
    """With roles that differ."""

    @property
    def stored_agents(self) -> list[AgentRecord]:
        return Fork(list(self.branches)).workers

    async def solve(self, solver: Solver, question: Question) -> Decision:
        solver = replace(solver, config=replace(solver.config, stop_when_agreed=None))
        opening, anchor = solver.opening(solver.for_synthesizer(question, [])), None
        check_room(solver, question, "The question")
        given = solver.input_builder(question.text).from_text(opening, [each for each in self.branches if each.text])
        if excess := sum(handover.dropped_tokens for handover in given.given):
            raise TooLong(
                f"The branches are {excess:,} tokens too long for a context of {solver.engine.context_length:,}. "
                "Join fewer, or raise max_model_len."
            )
        if solver.config.layout:
            anchor = await solver.anchor(solver.kv_engine.chat.first_prompt(opening))
        return await join(solver, question, Fork(list(self.branches), anchor))


def check_room(solver: Solver, question: Question, subject: str) -> None:
    length = solver.engine.context_length
    is_huge = len(question.text) + len(question.context) > _MOST_CHARS_A_TOKEN * length  # and slow to count
    if is_huge or solver.engine.start(solver.opening(question)).room() < reply_reserve(solver.settings, length):
        raise TooLong(f"{subject} is too long for a context of {length:,} tokens. Shorten it, or raise max_model_len.")


def numbered(branches: Sequence[Branch]) -> list[Branch]:
    """Copies, as the workers of one row."""
    copies = []
    for number, branch in enumerate(branches, 1):
        names = {"name": f"Worker {number}", "role": f"{WORKER_ROLE_PREFIX}{number}"}
        copies.append(
            replace(branch, role=names["role"], record=branch.record and branch.record.model_copy(update=names))
        )
    return copies


async def _read(solver: Solver, source: Question) -> Branch:
    """Behind the system prompt that a synthesizer will have, so that little of the cache is out of place."""
    plain, system = solver.engine.plain, solver.opening(solver.for_synthesizer(source, []))[0]
    text, lead = plain(source.text.strip()), f"{plain(source.context)}\n\n".lstrip()
    messages, span = [system, Message(role="user", content=lead + text)], None
    if solver.config.layout:
        engine = solver.kv_engine
        token_ids, bare = map(engine.chat.first_prompt, (messages, [system, Message(role="user", content=lead)]))
        start, behind = shared_length(token_ids, bare), shared_length(token_ids[::-1], bare[::-1])
        span = await engine.prefill(token_ids, SpanShape.between(start, max(len(token_ids) - behind, start + 1)))
    record = AgentRecord(name="", role="", kind="worker", assignment="", input=text, messages=messages)
    record.prefilled_tokens = span.prefilled_tokens if span else None
    return Branch(text, None, span, assignment="", record=record)
