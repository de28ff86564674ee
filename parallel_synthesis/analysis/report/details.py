"""One task's transcripts, as the data that the page opens on demand."""

import base64
import zlib
from typing import Literal

from pydantic import BaseModel

from parallel_synthesis.analysis.report.faults import failure_line
from parallel_synthesis.analysis.report.given import pieces_given
from parallel_synthesis.context import results_behind
from parallel_synthesis.spec.team import MethodSettings
from parallel_synthesis.transcript.messages import as_json
from parallel_synthesis.transcript.records import AgentKind, AgentRecord, Row, ToolCallRecord, Verdict

_PACK_ABOVE_CHARS = 4000
_PREVIEW_CHARS = 300
_TEXT_REASONS = {"too_short": "too short for its cache to be faster", "out_of_memory": "no memory for its cache"}


class Result(BaseModel):
    text: str
    """All of it, or the start if it is packed."""
    chars: int
    packed: str | None = None
    """Deflated, in base64. Observations are most of a run, and few are ever opened."""


class Call(BaseModel):
    name: str
    arguments: dict
    result: int
    """An index into the task's results, since workers often get the same one."""
    ok: bool
    start: float
    seconds: float
    set_aside_from: int | None = None
    """The first turn, from 1, that no longer saw the result."""
    recalled: bool = False
    seen: Literal["whole", "cut", "withheld"] = "whole"
    failure: str | None = None
    images: list[str] = []


class Turn(BaseModel):
    reply: str
    calls: list[Call] = []
    told: str | None = None
    start: float = 0.0
    seconds: float = 0.0
    tokens: int | None = None


class AgentView(BaseModel):
    name: str
    kind: AgentKind
    assignment: str | None
    model: str | None
    answer: str | None
    right: bool | None
    verdicts: list[str]
    """Empty if there is no more to say than right or wrong."""
    handed_on: str | None
    """How a worker's work reached the synthesizer."""
    gave_the_answer: bool
    ending: str
    error: str | None
    memory_tokens: int
    prompt: str | None
    turns: list[Turn]


class GivenPiece(BaseModel):
    result: int
    """An index into the task's results."""
    worker: str | None
    is_cached: bool


class Details(BaseModel):
    question: str
    files: list[str]
    gold_aliases: list[str]
    is_code: bool
    error: str | None
    degraded: list[str]
    is_tie: bool
    agents: list[AgentView]
    given: list[GivenPiece]
    results: list[Result]

    @classmethod
    def of(cls, row: Row, method: MethodSettings, include_prompts: bool) -> "Details":
        is_side_by_side = method.reads_caches and method.kv_layout != "mended"
        mode = method.worker_memory_mode or "final_output"
        given = pieces_given(row, mode, is_side_by_side=is_side_by_side, include_prompts=include_prompts)
        results = (call.result for agent in row.agents for call in agent.tool_calls)
        texts = dict.fromkeys([*results, *(piece.text for piece in given)])
        numbers = {text: number for number, text in enumerate(texts)}
        return cls(
            question=row.question,
            files=row.files,
            gold_aliases=row.gold_aliases,
            is_code=row.tests is not None,
            error=row.error,
            degraded=row.degraded,
            is_tie=row.vote_tied,
            agents=[_view(agent, row, numbers, include_prompts) for agent in row.agents],
            given=[
                GivenPiece(result=numbers[each.text], worker=each.worker, is_cached=each.is_cached) for each in given
            ],
            results=list(map(_result, texts)),
        )


def _handed_on(worker: AgentRecord, synthesizer: AgentRecord) -> str:
    handover = next((each for each in synthesizer.given if each.role == worker.role), None)
    if handover is None:
        return "left out"
    facts = [
        handover.cached_tokens and f"{handover.cached_tokens:,} tokens as cache",
        handover.recomputed_tokens and f"{handover.recomputed_tokens:,} of them recomputed",
        handover.text_chars and f"{handover.text_chars:,} characters as text",
        handover.text_because and _TEXT_REASONS[handover.text_because],
        handover.answer_repeated and "its answer as text",
        handover.dropped_tokens and f"its first {handover.dropped_tokens:,} tokens did not fit",
    ]
    return "; ".join(fact for fact in facts if fact) or ("as cache" if synthesizer.memory_tokens else "as text")


def _in_words(verdict: Verdict, gold: str) -> str:
    facts = [
        {True: "right", False: "wrong", None: "no verdict"}[verdict.correct],
        None if verdict.f1 is None else f"F1 {verdict.f1:.2f}",
        None if verdict.gold == gold else f"against the earlier gold answer {verdict.gold}",
        verdict.error or verdict.note,
    ]
    return f"{verdict.label}: {' · '.join(fact for fact in facts if fact)}"


def _result(text: str) -> Result:
    if len(text) <= _PACK_ABOVE_CHARS:
        return Result(text=text, chars=len(text))
    packed = base64.b64encode(zlib.compress(text.encode(), 1)).decode()
    return Result(text=text[:_PREVIEW_CHARS], chars=len(text), packed=packed)


def _view(agent: AgentRecord, row: Row, numbers: dict[str, int], include_prompts: bool) -> AgentView:
    verdicts = agent.verdicts if agent.precedes_synthesis else row.verdicts
    opening: list[str] = []
    turns: list[Turn] = []
    for message in agent.messages:
        if message.role == "assistant":
            calls = [_call(call, agent, numbers) for call in agent.tool_calls if call.turn == len(turns)]
            turns.append(Turn(reply=message.content, calls=calls))
        elif not turns:
            opening.append(f"[{message.role}]\n{message.content}")
            if message.tools:
                opening.append("\n".join(["[tools]", *map(as_json, message.tools)]))
        elif include_prompts and all(call.seen == "withheld" for call in turns[-1].calls):
            turns[-1].told = message.content
    if not turns and (agent.output or agent.tool_calls):
        turns.append(Turn(reply=agent.output))
    if turns:
        turns[-1].calls += [_call(call, agent, numbers) for call in agent.tool_calls if call.turn >= len(turns)]
    for turn, record in zip(turns, agent.turns, strict=False):
        turn.start, turn.seconds, turn.tokens = record.started_sec, record.seconds, record.output_tokens
    return AgentView(
        name=agent.name,
        kind=agent.kind,
        assignment=agent.assignment,
        model=agent.model,
        answer=agent.final_answer,
        right=verdicts[-1].correct if verdicts else None,
        verdicts=[
            _in_words(verdict, verdicts[-1].gold)
            for verdict in verdicts
            if len(verdicts) > 1 or verdict.note or verdict.error or verdict.f1 is not None
        ],
        handed_on=_handed_on(agent, row.synthesizer) if agent.is_worker and row.synthesizer else None,
        gave_the_answer=agent.role == row.answered_by,
        ending=agent.ending,
        error=agent.error,
        memory_tokens=agent.memory_tokens,
        prompt=("\n\n".join(opening) or agent.input) if include_prompts else None,
        turns=turns,
    )


def _was_cut(call: ToolCallRecord, agent: AgentRecord) -> bool:
    """To fit the context. Spaces are ignored, since one is put into each control token."""
    if call.turn + 1 >= len(agent.turns):
        return False
    told = "".join(message.content for message in agent.messages[results_behind(agent.messages, call.turn)])
    return call.result not in told and "".join(call.result.split()) not in "".join(told.split())


def _call(call: ToolCallRecord, agent: AgentRecord, numbers: dict[str, int]) -> Call:
    return Call(
        name=call.name,
        arguments=call.arguments,
        result=numbers[call.result],
        ok=call.ok,
        start=call.started_sec,
        seconds=call.seconds,
        set_aside_from=next((each.from_turn + 1 for each in agent.set_aside if each.behind_turn == call.turn), None),
        recalled=call.recalled,
        seen="withheld" if call.withheld else "cut" if _was_cut(call, agent) else "whole",
        failure=None if call.ok else failure_line(call)[:_PREVIEW_CHARS],
        # A run folder may come from a stranger, and the page must load nothing from elsewhere.
        images=[image.data_url for image in call.images if image.data_url.startswith("data:image/")],
    )
