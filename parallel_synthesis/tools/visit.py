"""The visit tool."""

import asyncio
import re
from functools import partial
from urllib.parse import urldefrag

from parallel_synthesis.errors import ServiceError, ToolError
from parallel_synthesis.tools.base import Arguments, Caller, OneOrMany, Output, PageNumber
from parallel_synthesis.tools.cache import ToolCache
from parallel_synthesis.tools.paging import page_bounds, show_page
from parallel_synthesis.tools.reading import FileReader
from parallel_synthesis.tools.settings import Environment
from parallel_synthesis.tools.web.addresses import AddressGuard, Resolver, resolve
from parallel_synthesis.tools.web.leaks import Leak
from parallel_synthesis.tools.web.pages import Page, Pages
from parallel_synthesis.tools.web.passages import best_passages

_BARE_HOST = re.compile(r"[\w-]+(\.[\w-]+)+(:\d+)?([/?#]|$)")


class VisitArguments(Arguments):
    url: OneOrMany
    goal: str = ""
    page: PageNumber = 1


class Visit:
    name = "visit"
    description = "Read web pages or online files. The goal says what you are looking for."
    arguments = VisitArguments

    def __init__(
        self, environment: Environment, cache: ToolCache, reader: FileReader, resolver: Resolver = resolve
    ) -> None:
        self._max_chars = environment.visit_max_chars
        self._cache = cache
        self._guard = AddressGuard(environment.allowed_hosts, resolver)
        self._pages = Pages(environment, self._guard, reader)

    async def run(self, arguments: VisitArguments, caller: Caller) -> Output:
        return Output.join(await asyncio.gather(*(self._visit(url, arguments, caller) for url in arguments.url)))

    async def _visit(self, url: str, arguments: VisitArguments, caller: Caller) -> Output:
        try:
            if caller.leaks.blocks_page(url):
                raise Leak
            target = self._guard.check(f"https://{url}" if _BARE_HOST.match(url) else url)
            key = self.name, urldefrag(target.url).url
            page, cached = await self._cache.get(key, Page, partial(self._pages.get, target, caller.leaks.copies))
            if caller.leaks.blocks_page(page.url, page.text):
                raise Leak
            text = await asyncio.to_thread(excerpt, page.text, arguments, self._max_chars)
        except ToolError as error:
            return Output(
                f"Error: {url}: {str(error).rstrip('.')}.",
                ok=False,
                leaks_blocked=int(isinstance(error, Leak)),
                service_failures=int(isinstance(error, ServiceError)),
            )
        return Output(f"Content of {url}:\n{text}", backends=["cache" if cached else page.backend])


def excerpt(text: str, arguments: VisitArguments, max_chars: int) -> str:
    by_goal = len(text) > max_chars and "page" not in arguments.model_fields_set
    if by_goal and (passages := best_passages(text, arguments.goal, max_chars)):
        return (
            f"[It has {len(text)} characters; these passages best match the goal, and the rest is left out. "
            f'To read it in order, call visit with "page" from 1 to {len(page_bounds(text, max_chars))}.]\n'
            f"{passages}"
        )
    return show_page(text, arguments.page, max_chars, Visit.name)
