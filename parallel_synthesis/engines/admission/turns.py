"""Lets questions begin one after another, so that none waits for its first token behind the prefills of the next."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from functools import partial


class Turns:
    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def take(self) -> AsyncIterator[Callable[[], object]]:
        """Gives a function that ends the turn early. Any thread may call it, any number of times."""
        await self._lock.acquire()
        with ExitStack() as turn:
            turn.callback(self._lock.release)
            yield partial(asyncio.get_running_loop().call_soon_threadsafe, turn.close)
