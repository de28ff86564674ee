"""The most host memory that an engine's processes held."""

import asyncio
from contextlib import suppress

import psutil

_EVERY_SEC = 0.25


class PeakMemory:
    """Of this process and the children that it has now, so a second engine started later is not counted."""

    def __init__(self) -> None:
        self._processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        self.bytes = 0

    async def watch(self) -> None:
        while True:
            with suppress(psutil.NoSuchProcess):
                self.bytes = max(self.bytes, sum(process.memory_info().rss for process in self._processes))
            await asyncio.sleep(_EVERY_SEC)
