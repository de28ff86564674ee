"""Makes the caches of workers that have ended ready for the synthesizer, while the others still run."""

import asyncio
from collections.abc import Sequence
from itertools import takewhile

from parallel_synthesis.engines.protocol import Memory, Span
from parallel_synthesis.team.branch import Branch
from parallel_synthesis.team.mender import Mender
from parallel_synthesis.team.solver import Question, Solver
from parallel_synthesis.transcript.records import Message


class Staging:
    """For text there is nothing to do."""

    staged: Memory | Mender | None = None

    def carry_on(self, branches: Sequence[Branch | None]) -> None:
        """With None for each worker that still runs."""

    async def aclose(self) -> None:
        """Nothing runs on."""


def staging_for(solver: Solver, question: Question, opening: Sequence[Message], anchor: Span | None) -> Staging:
    if solver.config.layout == "mended":
        return _Mending(solver.mender(question.text, opening))
    return _Splicing(solver, anchor) if solver.config.layout else Staging()


class _Mending(Staging):
    """Mends each worker's cache once it and all before it have ended."""

    def __init__(self, mender: Mender) -> None:
        self.staged = self._mender = mender

    def carry_on(self, branches: Sequence[Branch | None]) -> None:
        if not all(branches):
            wanted = [each for each in branches if not each or not each.error]
            ready = [each for each in takewhile(lambda each: each and each.span, wanted) if each]
            self._mender.stage(ready, len(wanted) - len(ready))

    async def aclose(self) -> None:
        await self._mender.aclose()


class _Splicing(Staging):
    """Moves the other workers' spans into place while the last one runs. Nothing ever waits for it."""

    def __init__(self, solver: Solver, anchor: Span | None) -> None:
        self._solver, self._anchor = solver, anchor
        self._task: asyncio.Task[None] | None = None

    def carry_on(self, branches: Sequence[Branch | None]) -> None:
        if branches.count(None) == 1:
            self._task = asyncio.create_task(self._stage([each.span for each in branches if each and each.span]))

    async def aclose(self) -> None:
        if self._task:
            self._task.cancel()
        self._task = None  # a cancelled task refers to the spans through its traceback

    async def _stage(self, spans: Sequence[Span]) -> None:
        self.staged = await self._solver.stage(spans, self._anchor)
