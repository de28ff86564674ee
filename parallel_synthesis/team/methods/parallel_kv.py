"""parallel_kv: a synthesizer reads the KV caches that the workers left as they generated."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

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
    capture = solver.span_choice(opening)
    with closing(_Staging(solver, anchor)) as staging:
        prefilled_tokens = anchor.prefilled_tokens if anchor else None
        outcomes = await run_workers(solver, question, opening, capture, prefilled_tokens, staging.begin)
    workers_done = time.perf_counter()
    if decision := decided_by_workers(solver, [outcome.record for outcome in outcomes]):
        return decision
    branches = await _branches(solver, opening, [each for each in outcomes if each.record.has_finished])
    return Decision(await solver.synthesize(question, opening, branches, anchor, workers_done, staging.memory))


class _Staging:
    """Moves the other workers' spans into place while the last one runs. Nothing ever waits for it."""

    def __init__(self, solver: Solver, anchor: Span | None) -> None:
        self._solver, self._anchor = solver, anchor
        self._task: asyncio.Task[None] | None = None
        self.memory: Memory | None = None

    def begin(self, outcomes: Sequence[Outcome]) -> None:
        self._task = asyncio.create_task(self._stage([outcome.span for outcome in outcomes if outcome.span]))

    def close(self) -> None:
        if self._task:
            self._task.cancel()
        self._task = None  # a cancelled task refers to the spans through its traceback

    async def _stage(self, spans: Sequence[Span]) -> None:
        self.memory = await self._solver.stage(spans, self._anchor)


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
