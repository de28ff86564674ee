"""Blocking HTTP beside the event loop, capped in bytes and time."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import requests
import urllib3

from parallel_synthesis.errors import ToolError
from parallel_synthesis.system.concurrency import start_thread

MAX_DOWNLOAD_BYTES = 50 * 2**20
TOO_LARGE = f"it is larger than the limit of {MAX_DOWNLOAD_BYTES >> 20} MB"
NETWORK_ERRORS = (requests.RequestException, urllib3.exceptions.HTTPError, OSError)
_RECOVERY, _LONGEST_STRETCH = 0.97, 4

Result = TypeVar("Result")


async def in_thread(work: Callable[[], Result], timeout_sec: float) -> Result:
    """A thread of its own, so that a stuck request holds up neither other calls nor the exit."""
    return await asyncio.wait_for(asyncio.wrap_future(start_thread(work)), timeout_sec)


def read_body(response: requests.Response, deadline: float) -> bytes:
    """The caps apply after decompression, and while the bytes arrive."""
    body = bytearray()
    while chunk := response.raw.read1(2**16, decode_content=True):
        body += chunk
        if len(body) > MAX_DOWNLOAD_BYTES:
            raise ToolError(TOO_LARGE)
        if time.monotonic() > deadline:
            raise TimeoutError
    return bytes(body)


def name_failure(error: BaseException) -> str:
    """The libraries' own messages are long, and hold nothing that a model can use."""
    if isinstance(error, TimeoutError | requests.Timeout | urllib3.exceptions.TimeoutError):
        return "it timed out"
    return (
        "its certificate is not valid" if isinstance(error, requests.exceptions.SSLError) else "the connection failed"
    )


class Turns:
    """Spaces out requests, whichever worker makes them."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._next = 0.0
        self._stretch = 1.0

    async def wait(self, interval_sec: float) -> None:
        async with self._turn:
            while (left := self._next - time.monotonic()) > 0:  # noqa: ASYNC110 (a pause may begin meanwhile)
                await asyncio.sleep(left)
            self._next = time.monotonic() + interval_sec * self._stretch
            self._stretch = max(self._stretch * _RECOVERY, 1)

    async def slow_down(self, pause_sec: float) -> None:
        self._next = max(self._next, time.monotonic() + pause_sec)
        self._stretch = min(self._stretch * 2, _LONGEST_STRETCH)


@dataclass
class Pacer:
    interval_sec: float
    turns: Turns = field(default_factory=Turns)
    """Replicas share theirs."""

    async def wait(self) -> None:
        await self.turns.wait(self.interval_sec)
