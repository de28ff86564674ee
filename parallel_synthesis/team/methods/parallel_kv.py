"""parallel_kv: a synthesizer reads the KV caches that the workers left as they generated."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace
from itertools import takewhile

from parallel_synthesis.engines.protocol import Memory, Span
from parallel_synthesis.team.agent.loop import Outcome
from parallel_synthesis.team.rebuild import transcript_of
from parallel_synthesis.team.solver import Question, Solver
from parallel_synthesis.team.synthesizer_input import Branch
from parallel_synthesis.team.workers import Decision, decided_by_workers, run_workers
from parallel_synthesis.transcript.records import Message


async def solve(solver: Solver, question: Question) -> Decision:
    opening = solver.opening(question)
    # Computed before the workers start, who then find it in the prefix cache.
    anchor = await solver.anchor(solver.kv_engine.chat.first_prompt(opening))
    capture, prefilled_tokens = solver.span_choice(opening), anchor.prefilled_tokens if anchor else None
    is_mended = solver.config.layout == "mended"
    async with aclosing(_Mending(solver, question, opening) if is_mended else _Staging(solver, anchor)) as early:
        outcomes = await run_workers(solver, question, opening, capture, prefilled_tokens, early.carry_on)
        workers_done = time.perf_counter()
        if decision := decided_by_workers(solver, [outcome.record for outcome in outcomes]):
            return decision
        branches = await _branches(solver, opening, [each for each in outcomes if each.record.has_finished])
        given = await solver.input_for(question.text, opening, branches, anchor, early.staged)
    del outcomes, branches  # mended caches take the place of the workers' own
    return Decision(await solver.run_synthesizer(question, given, workers_done))


class _Mending:
    """Mends each worker's cache once it and all before it have ended."""

    def __init__(self, solver: Solver, question: Question, opening: Sequence[Message]) -> None:
        self._solver, self._opening = solver, opening
        self.staged = solver.mender(question.text, opening)

    def carry_on(self, outcomes: Sequence[Outcome | None]) -> None:
        if all(outcomes):
            return
        wanted = [each for each in outcomes if not each or each.record.has_finished]
        ready = [each for each in takewhile(lambda each: each and each.span, wanted) if each]
        branches = [replace(self._solver.text_branch(each.record, self._opening), span=each.span) for each in ready]
        self.staged.stage(branches, len(wanted) - len(ready))

    async def aclose(self) -> None:
        await self.staged.aclose()


class _Staging:
    """Moves the other workers' spans into place while the last one runs. Nothing ever waits for it."""

    def __init__(self, solver: Solver, anchor: Span | None) -> None:
        self._solver, self._anchor = solver, anchor
        self._task: asyncio.Task[None] | None = None
        self.staged: Memory | None = None

    def carry_on(self, outcomes: Sequence[Outcome | None]) -> None:
        if outcomes.count(None) == 1:
            self._task = asyncio.create_task(self._stage([each.span for each in outcomes if each and each.span]))

    async def aclose(self) -> None:
        if self._task:
            self._task.cancel()
        self._task = None  # a cancelled task refers to the spans through its traceback

    async def _stage(self, spans: Sequence[Span]) -> None:
        self.staged = await self._solver.stage(spans, self._anchor)


async def _branches(solver: Solver, opening: Sequence[Message], outcomes: Sequence[Outcome]) -> list[Branch]:
    """A worker lacks its span if its last reply came from the journal, or was cut behind an invented result.

    The span is then asked for by its tokens, which the engine's prefix cache holds unless it was restarted or is full.
    """
    engine, choose = solver.kv_engine, solver.span_choice(opening)
    branches = []
    for outcome in outcomes:
        span = outcome.span
        if not span:
            transcript = transcript_of(outcome.record, engine.chat, use_tokens=True)
            shape = choose(transcript.outputs)
            span = await engine.prefill(transcript.token_ids, shape) if shape else None
        branches.append(replace(solver.text_branch(outcome.record, opening), span=span))
    return branches
