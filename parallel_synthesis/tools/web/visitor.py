"""One agent's way over the web. With no cookie for a page, it gets the copy that all agents share."""

import asyncio
import datetime
from collections import deque
from contextlib import suppress
from functools import partial
from urllib.parse import urldefrag, urlsplit

from parallel_synthesis.errors import PassingError, ToolError
from parallel_synthesis.tools.web.addresses import Refused, Target
from parallel_synthesis.tools.web.cookies import Jar
from parallel_synthesis.tools.web.leaks import Copies
from parallel_synthesis.tools.web.page import Page
from parallel_synthesis.tools.web.pages import Pages

_REMEMBERED = 10
_GATE_CHARS = 1000  # a page that only asks for consent or a login is shorter


class Visitor:
    def __init__(self, pages: Pages, copies: Copies) -> None:
        self.jar = Jar()
        self._pages, self._copies = pages, copies
        self._latest: deque[tuple[str, Page]] = deque(maxlen=_REMEMBERED)
        # Pages that another has fetched for it, so that it has not got their cookies.
        self._from_cache: deque[str] = deque(maxlen=_REMEMBERED)
        self._from_jina: deque[str] = deque(maxlen=_REMEMBERED)
        self._claiming = asyncio.Lock()

    async def get(self, target: Target, day: datetime.date | None, *, reads_on: bool) -> tuple[Page, bool]:
        """Also whether it was cached. An agent that `reads_on` in a page gets it as it was."""
        pages, url = self._pages, urldefrag(target.url).url
        if day:
            return await pages.cached(("visit", url, str(day)), partial(pages.archived, target, day, self._copies))
        if reads_on and (page := dict(self._latest).get(url)):
            return page, True
        page, was_cached = await self._own_or_shared(target, url)
        if page.sets_cookies:
            self._latest.append((url, page))
        return page, was_cached

    async def claim_cookies(self, url: str, *, even_unlikely: bool = True) -> bool:
        """Fetches the site's earlier pages itself, if it did not. Returns whether it has cookies for the address."""
        async with self._claiming:
            for owed in (self._from_cache, self._from_jina)[: 1 + even_unlikely]:
                for earlier in [each for each in owed if _site(each) == _site(url)]:
                    owed.remove(earlier)
                    with suppress(ToolError):
                        await self._pages.download(self._copies, self.jar, earlier)
        return self.jar.has_any_for(url)

    async def _own_or_shared(self, target: Target, url: str) -> tuple[Page, bool]:
        has_cookies = await self.claim_cookies(url, even_unlikely=False)
        if has_cookies and (page := await self._own(target)):
            return page, False
        new = Jar()
        try:
            page, cached = await self._pages.cached(("visit", url), partial(self._pages.get, target, self._copies, new))
        except Refused:
            raise
        except ToolError:
            if not has_cookies and await self.claim_cookies(url) and (page := await self._own(target)):
                return page, False
            raise
        may_be_gate = not (has_cookies or page.file) and len(page.text) < _GATE_CHARS
        if may_be_gate and await self.claim_cookies(url) and (own := await self._own(target)):
            return own, False
        self.jar.take(new)
        if cached and page.sets_cookies:
            self._from_cache.append(url)
        elif page.backend == "jina":
            self._from_jina.append(url)
        return page, cached

    async def _own(self, target: Target) -> Page | None:
        """None if the site refuses us. It may still serve Jina."""
        try:
            return await self._pages.directly(self._copies, self.jar, target.url)
        except (Refused, PassingError):
            raise
        except ToolError:
            return None


def _site(url: str) -> list[str]:
    return (urlsplit(url).hostname or "").split(".")[-2:]
