"""A question's own time, which stands still while the question is paused."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager


class Clock:
    def __init__(self) -> None:
        self._on_change: Callable[[bool], None] = lambda is_stopped: None
        self._stopped_at: float | None = None
        self._stopped_sec = 0.0
        self._timeouts: dict[asyncio.Timeout, float] = {}

    def watch(self, on_change: Callable[[bool], None]) -> None:
        """It is told whether the clock is stopped: at each change, and now if it is."""
        self._on_change = on_change
        if self._stopped_at:
            on_change(True)

    def now(self) -> float:
        return (self._stopped_at or time.perf_counter()) - self._stopped_sec

    def stop(self) -> None:
        self._stopped_at = time.perf_counter()
        self._changed()

    def start(self) -> None:
        self._stopped_sec, self._stopped_at = time.perf_counter() - self.now(), None
        self._changed()

    @asynccontextmanager
    async def limit(self, seconds: float | None) -> AsyncIterator[None]:
        """`asyncio.timeout`, on this clock."""
        async with asyncio.timeout(None) as timeout:
            if seconds is not None:
                self._timeouts[timeout] = self.now() + seconds
                self._schedule(timeout)
            try:
                yield
            finally:
                self._timeouts.pop(timeout, None)

    def _changed(self) -> None:
        for timeout in self._timeouts:
            if not timeout.expired():
                self._schedule(timeout)
        self._on_change(self._stopped_at is not None)

    def _schedule(self, timeout: asyncio.Timeout) -> None:
        due = asyncio.get_running_loop().time() + self._timeouts[timeout] - self.now()
        timeout.reschedule(None if self._stopped_at else due)
