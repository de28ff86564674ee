"""Blocking HTTP beside the event loop, capped in bytes and time."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

import requests
import urllib3

from parallel_synthesis.errors import ToolError
from parallel_synthesis.system.concurrency import start_thread

MAX_DOWNLOAD_BYTES = 50 * 2**20
NETWORK_ERRORS = (requests.RequestException, urllib3.exceptions.HTTPError, OSError)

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
            raise ToolError(f"it is larger than the limit of {MAX_DOWNLOAD_BYTES >> 20} MB")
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


class Pacer:
    """Spaces out requests, whichever worker makes them."""

    def __init__(self, interval_sec: float) -> None:
        self.interval_sec = interval_sec
        self._turn = asyncio.Lock()
        self._last = -interval_sec

    async def wait(self) -> None:
        async with self._turn:
            await asyncio.sleep(self._last + self.interval_sec - time.monotonic())
            self._last = time.monotonic()
