"""The transformers scheduler on the caller's thread, over a network that the caller also uses, as training does."""

import asyncio

from parallel_synthesis.engines.backend import TokenRequest, TokenResult, Usage
from parallel_synthesis.engines.hf.scheduler import Scheduler, SequenceState


class InlineBackend:
    gains_from_staging = False

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.pool = scheduler.pool

    async def generate(self, request: TokenRequest) -> TokenResult:
        sequence = SequenceState(request)
        self._scheduler.add(sequence)
        await asyncio.sleep(0)  # lets requests made at the same time join the batch
        while not sequence.future.done():
            self._scheduler.step()
        return sequence.future.result()

    def end_session(self, session: str) -> None:
        self._scheduler.end_session(session)

    def offload(self, session: str) -> None:
        self._scheduler.offload(session)

    async def usage(self) -> Usage:
        return self._scheduler.usage()

    async def close(self) -> None:
        """The network is the caller's."""
