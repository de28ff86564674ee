"""The transformers batcher on the caller's thread, over a network that the caller also uses, as training does."""

import asyncio

from parallel_synthesis.engines.backend import TokenRequest, TokenResult, Usage
from parallel_synthesis.engines.hf.batcher import Batcher, Job


class InlineBackend:
    def __init__(self, batcher: Batcher) -> None:
        self._batcher = batcher

    async def generate(self, request: TokenRequest) -> TokenResult:
        job = Job(request)
        self._batcher.add(job)
        await asyncio.sleep(0)  # lets requests made at the same time join the batch
        while not job.future.done():
            self._batcher.step()
        return job.future.result()

    def end_session(self, session: str) -> None:
        self._batcher.end_session(session)

    async def usage(self) -> Usage:
        return self._batcher.usage()

    async def close(self) -> None:
        """The network is the caller's."""
