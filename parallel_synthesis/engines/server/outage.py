"""Waits out a server's outage. All requests pause together, and one at a time tries whether it is over."""

import asyncio
import logging
import time

from parallel_synthesis.engines.protocol import OnOutage
from parallel_synthesis.errors import EngineDead

log = logging.getLogger(__name__)

_SHORTEST_PAUSE_SEC = 0.25
_LONGEST_PAUSE_SEC = 20
_PAUSE_SHARE = 0.25  # of the outage so far, so that the wait past its end stays in proportion
_WORTH_SAYING_SEC = 1
_TRIAL_SEC = 5  # a trial that has not failed by then is being answered, which may take minutes


class OutageGate:
    def __init__(self, timeout_sec: float) -> None:
        self.timeout_sec = timeout_sec
        self._cause: str | None = None
        self._began = self._next_trial = 0.0
        self._is_said = False
        self._trial = asyncio.Lock()

    async def wait(self, on_outage: OnOutage | None) -> None:
        """Returns at once in good times. In an outage, when it is over or this request is the next to try."""
        if self._cause is None:
            return
        if on_outage:
            on_outage(self._cause)
        async with self._trial:
            while self._cause and (pause := self._next_trial - time.monotonic()) > 0:  # noqa: ASYNC110 (the time moves)
                await asyncio.sleep(min(pause, _SHORTEST_PAUSE_SEC))
            self._next_trial = time.monotonic() + _TRIAL_SEC
        if on_outage and self._cause is None:
            on_outage(None)

    def close(self, cause: str, retry_after_sec: float | None) -> None:
        """A request has failed in a way that all others would. Raises EngineDead once that has gone on too long."""
        now = time.monotonic()
        if self._cause is None:
            self._began, self._is_said = now, False
        self._cause, lasted = cause, now - self._began
        if lasted >= self.timeout_sec:
            raise EngineDead(f"{cause} That has lasted {lasted:.0f} s (--outage_timeout).")
        if lasted >= _WORTH_SAYING_SEC and not self._is_said:
            self._is_said = True
            log.warning("%s All agents wait for it, for up to %g s (--outage_timeout).", cause, self.timeout_sec)
        # A long Retry-After is often over sooner, so it only ever shortens the pause.
        pause = min(lasted * _PAUSE_SHARE, _LONGEST_PAUSE_SEC, retry_after_sec or _LONGEST_PAUSE_SEC)
        self._next_trial = now + max(pause, min(retry_after_sec or _SHORTEST_PAUSE_SEC, 1))

    def open(self, sent_at: float) -> None:
        """A request has been answered. One that went out before the outage says nothing about its end."""
        if self._cause and sent_at >= self._began:
            self._cause = None
            if self._is_said:
                log.warning("The server is back after %.0f s, and the run goes on.", time.monotonic() - self._began)
