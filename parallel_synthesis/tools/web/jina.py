"""Jina Reader, with its keys taken in turn."""

import asyncio
import logging
import re
import time
from collections import deque
from dataclasses import dataclass
from functools import partial

import requests

from parallel_synthesis.errors import ServiceError, ToolError
from parallel_synthesis.tools.settings import Environment
from parallel_synthesis.tools.web.transport import NETWORK_ERRORS, in_thread, name_failure, read_body

log = logging.getLogger(__name__)

_DEAD_KEY = {401: "was refused", 402: "is spent"}
_LONGEST_WAIT_SEC = 5  # beyond this, fetching the page directly is quicker
# A target that fails still comes back as HTTP 200, with one of these above the content.
_FAILED_TARGET = re.compile(r"^Warning: (Target URL returned error.*|.*CAPTCHA.*)$", re.MULTILINE | re.IGNORECASE)
_SOURCE = re.compile(r"^URL Source: *(\S+)", re.MULTILINE)


@dataclass(frozen=True)
class _Reply:
    status: int
    text: str
    retry_after: str


class JinaReader:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._keys = deque(dict.fromkeys(environment.jina_keys))

    async def read(self, url: str) -> tuple[str, str]:
        """The page's text, and the address that it came from."""
        timeout, tries = self._environment.jina_visit_timeout, max(self._environment.jina_visit_retries, 1)
        failures = 0
        while True:
            key = self._next_key()
            try:
                reply = await in_thread(partial(self._get, url, key), timeout)
            except NETWORK_ERRORS as error:
                fault, wait, is_down = name_failure(error), 0.0, isinstance(error, requests.ConnectionError)
            else:
                if reply.status == 200:
                    return _page(reply.text, url)
                if key and reply.status in _DEAD_KEY:
                    self._retire(key, _DEAD_KEY[reply.status])
                    continue
                fault, wait = f"HTTP {reply.status}", self._wait(reply, failures)
                is_down = reply.status == 429 or reply.status >= 500
            failures += 1
            if failures >= tries or wait > _LONGEST_WAIT_SEC:
                raise ServiceError(fault) if is_down else ToolError(fault)
            await asyncio.sleep(wait)

    def _wait(self, reply: _Reply, failures: int) -> float:
        if reply.status == 429 and failures + 1 < len(self._keys):
            return 0  # the limit is that key's
        if reply.status == 429 or reply.status >= 500:
            return float(reply.retry_after) if reply.retry_after.isdecimal() else 0.25 * 2**failures
        return float("inf")  # it concerns the URL, and would happen again

    def _next_key(self) -> str | None:
        self._keys.rotate(-1)
        return self._keys[-1] if self._keys else None

    def _retire(self, key: str, why: str) -> None:
        if key in self._keys:
            self._keys.remove(key)
            onward = f"{len(self._keys)} left" if self._keys else "going on with no key, at 20 pages a minute"
            log.warning("Key %d of JINA_API_KEYS %s; %s.", self._environment.jina_keys.index(key) + 1, why, onward)

    def _get(self, url: str, key: str | None) -> _Reply:
        timeout = self._environment.jina_visit_timeout
        deadline = time.monotonic() + timeout
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        address = f"{self._environment.jina_url.rstrip('/')}/{url}"
        with requests.get(address, headers=headers, timeout=timeout, stream=True, allow_redirects=False) as response:
            text = read_body(response, deadline).decode(errors="replace")
            return _Reply(response.status_code, text, response.headers.get("Retry-After", ""))


def _page(text: str, url: str) -> tuple[str, str]:
    labels, marker, content = text.partition("Markdown Content:")
    if failed := _FAILED_TARGET.search(labels):
        raise ToolError(failed[1][:200])
    if not (content if marker else text).strip():
        raise ToolError("the page is empty")
    source = _SOURCE.search(labels)
    return text, source[1] if source else url
