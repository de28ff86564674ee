"""The visit tool."""

import asyncio
import datetime
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from urllib.parse import urldefrag

from parallel_synthesis.documents.reading import FileReader
from parallel_synthesis.errors import ToolError
from parallel_synthesis.spec.tools import Environment
from parallel_synthesis.tools.base import Arguments, Caller, OneOrMany, Output, PageNumber, Phrase
from parallel_synthesis.tools.cache import ToolCache
from parallel_synthesis.tools.dates import last_day
from parallel_synthesis.tools.downloads import save_download
from parallel_synthesis.tools.finding import show_matches
from parallel_synthesis.tools.paging import page_bounds, show_page
from parallel_synthesis.tools.web.addresses import AddressGuard, Resolver, resolve
from parallel_synthesis.tools.web.leaks import Copies, Leak
from parallel_synthesis.tools.web.pages import Page, Pages, names_a_file
from parallel_synthesis.tools.web.passages import best_passages

_LONGEST_PAGE_CHARS = 3_000_000
_BARE_HOST = re.compile(r"[\w-]+(\.[\w-]+)+(:\d+)?([/?#]|$)")


class VisitArguments(Arguments):
    url: OneOrMany
    goal: str = ""
    page: PageNumber = 1
    find: Phrase = ""
    date: Phrase = ""


class Visit:
    name = "visit"
    description = (
        "Read web pages, a video's captions, or online files, which are also saved to your folder. The goal says what "
        "you are looking for. Optional: find shows where a phrase occurs; date (YYYY-MM-DD) opens the archived copy."
    )
    arguments = VisitArguments

    def __init__(
        self,
        environment: Environment,
        cache: ToolCache,
        reader: FileReader,
        resolver: Resolver = resolve,
        file_tools: Sequence[str] = (),
    ) -> None:
        """`file_tools` names the agent's tools that can open a download."""
        self._max_chars = environment.visit_max_chars
        self._cache = cache
        self._guard = AddressGuard(environment.allowed_hosts, resolver)
        self._pages = Pages(environment, self._guard, reader, cache)
        self._advice = f" Open it by that name with {' or '.join(file_tools)}." if file_tools else ""

    async def run(self, arguments: VisitArguments, caller: Caller) -> Output:
        return Output.join(await asyncio.gather(*(self._visit(url, arguments, caller) for url in arguments.url)))

    async def _visit(self, url: str, arguments: VisitArguments, caller: Caller) -> Output:
        try:
            if caller.leaks.blocks_page(url):
                raise Leak
            page, cached = await self._fetch(url, last_day(arguments.date), caller.leaks.copies)
            output = await asyncio.to_thread(self._show, page, arguments, caller)
        except ToolError as error:
            return Output.of_error(f"Error: {url}: {str(error).rstrip('.')}.", error)
        output.passing_failures = int(page.is_lesser)
        return replace(output, text=f"Content of {url}:\n{output.text}", backends=["cache" if cached else page.backend])

    async def _fetch(self, url: str, day: datetime.date | None, copies: Copies) -> tuple[Page, bool]:
        target = self._guard.check(f"https://{url}" if _BARE_HOST.match(url) else url)
        key = self.name, urldefrag(target.url).url
        if day:
            return await self._pages.cached((*key, str(day)), partial(self._pages.archived, target, day, copies))
        return await self._pages.cached(key, partial(self._pages.get, target, copies))

    def _show(self, page: Page, arguments: VisitArguments, caller: Caller) -> Output:
        text = "\n\n".join(filter(None, [page.video, page.text]))
        source = self._cache.file(page.file.digest) if page.file else None
        # Python can read more of a file than its text shows.
        raw = source.read_bytes().decode(errors="ignore") if source else ""
        if caller.leaks.blocks_page(page.url, text) or caller.leaks.blocks_page(page.url, raw):
            raise Leak
        if len(text) > _LONGEST_PAGE_CHARS:
            text = f"{text[:_LONGEST_PAGE_CHARS]}\n[The rest is past the limit for a page.]"
        shown = page.unreadable or excerpt(text, arguments, self._max_chars)
        notes, saved = [f"[The archive's copy of {page.archived_on}.]"] if page.archived_on else [], []
        if page.file and source:
            try:
                saved.append(save_download(source, page.file.name, caller.workspace, caller.role))
                notes.append(
                    f"[Saved whole in your folder as {saved[0]}, {source.stat().st_size} bytes.{self._advice}]"
                )
            except ToolError as error:
                notes.append(f"[It was not saved: {error}.]")
        elif page.file or (page.backend == "jina" and names_a_file(page.url)):
            notes.append("[Only its text could be had, so no file was saved.]")
        return Output("\n".join([*notes, shown]), ok=bool(saved) or not page.unreadable, saved_files=saved)


def excerpt(text: str, arguments: VisitArguments, max_chars: int) -> str:
    if arguments.find:
        return show_matches(text, arguments.find, arguments.page, max_chars, Visit.name)
    by_goal = len(text) > max_chars and "page" not in arguments.model_fields_set
    if by_goal and (passages := best_passages(text, arguments.goal, max_chars)):
        return (
            f"[It has {len(text)} characters; these passages best match the goal, and the rest is left out. "
            f'To read it in order, call visit with "page" from 1 to {len(page_bounds(text, max_chars))}.]\n'
            f"{passages}"
        )
    return show_page(text, arguments.page, max_chars, Visit.name)
