"""Old copies of pages, from the Wayback Machine or a service that answers as it does."""

import datetime
import json
import re
from dataclasses import replace
from functools import partial
from urllib.parse import urlencode, urlsplit

from parallel_synthesis.errors import ServiceError, ToolError
from parallel_synthesis.spec.tools import Environment
from parallel_synthesis.tools.web.addresses import AddressGuard, Refused, Target
from parallel_synthesis.tools.web.direct import Download, download
from parallel_synthesis.tools.web.leaks import Copies
from parallel_synthesis.tools.web.transport import NETWORK_ERRORS, in_thread, name_failure

_TIMEOUT_SEC = 60  # its index is slow
_DOWN = re.compile(r"HTTP (429|5\d\d)|was not found")
_COPY = re.compile(r"/web/(\d{14})[a-z_]*/(.+)")


class Archive:
    def __init__(self, environment: Environment, guard: AddressGuard) -> None:
        self._url = environment.archive_url.rstrip("/")
        self._is_public = environment.archive_url == Environment().archive_url
        own_host = [] if self._is_public else [urlsplit(self._url).netloc.rpartition("@")[2].lower()]
        self._guard = replace(guard, allowed_hosts=own_host)

    async def copy_of(self, target: Target, day: datetime.date, copies: Copies) -> tuple[Download, datetime.date]:
        """The last copy up to the end of that day, under the page's own address, and the day on which it was made."""
        if target.is_allowed and self._is_public:
            raise Refused("a private address has no copy in the public archive")
        query = {"url": target.url, "to": f"{day:%Y%m%d}", "limit": -1, "filter": "!statuscode:[45].."}
        query |= {"fl": "timestamp,original", "output": "json"}
        index = await self._get(f"/cdx/search/cdx?{urlencode(query)}", copies)
        try:
            captures = [(stamp, original, _day_of(stamp)) for stamp, original in json.loads(index.body or "[]")[1:]]
        except (ValueError, TypeError, KeyError):
            raise ServiceError("the archive's index could not be read") from None
        if not captures:
            raise ToolError(f"the archive has no copy from {day} or before")
        stamp, original, made = captures[-1]
        found = await self._get(f"/web/{stamp}id_/{original}", copies)  # id_ asks for the bytes as they were
        if moved := _COPY.search(found.url):  # a copy of a redirect leads to another copy
            made, original = _day_of(moved[1]), moved[2]
        return replace(found, url=original), made

    async def _get(self, path: str, copies: Copies) -> Download:
        try:
            return await in_thread(partial(download, self._url + path, self._guard, _TIMEOUT_SEC, copies), _TIMEOUT_SEC)
        except NETWORK_ERRORS as error:
            raise ServiceError(f"the archive was not reached: {name_failure(error)}") from None
        except Refused:
            raise
        except ToolError as error:
            raise (ServiceError if _DOWN.search(str(error)) else ToolError)(f"the archive failed: {error}") from None


def _day_of(stamp: str) -> datetime.date:
    return datetime.date.fromisoformat(stamp[:8])
