"""The search tool."""

import asyncio
import logging
from functools import partial

from parallel_synthesis.errors import ToolError
from parallel_synthesis.spec.tools import Environment
from parallel_synthesis.tools.base import Arguments, Caller, OneOrMany, Output, PageNumber, Phrase
from parallel_synthesis.tools.cache import ToolCache
from parallel_synthesis.tools.dates import first_day, last_day
from parallel_synthesis.tools.web.search_services import Ddgs, Hit, Hits, KeyRefused, Query, Serper

log = logging.getLogger(__name__)


class SearchArguments(Arguments):
    query: OneOrMany
    page: PageNumber = 1
    after: Phrase = ""
    before: Phrase = ""


class Search:
    name = "search"
    description = (
        "Search the web, for one query or several. Optional: a further page; dates (YYYY-MM-DD) after and before."
    )
    arguments = SearchArguments

    def __init__(self, environment: Environment, cache: ToolCache) -> None:
        self._cache = cache
        self.serper = Serper(environment) if environment.serper_key_id.get_secret_value() else None
        self.ddgs = Ddgs()
        self._chosen_backends = ("serper",) if self.serper else ("serper", "ddgs")

    async def run(self, arguments: SearchArguments, caller: Caller) -> Output:
        after, before = first_day(arguments.after), last_day(arguments.before)
        if after and before and after > before:
            raise ToolError(f"No day is both after {after} and before {before}.")
        queries = [Query(" ".join(text.split()), arguments.page, after, before) for text in arguments.query]
        return Output.join(await asyncio.gather(*(self._answer(query, caller) for query in queries)))

    async def _answer(self, query: Query, caller: Caller) -> Output:
        try:
            found, cached = await self._cache.get(
                (self.name, *query.key),
                Hits,
                partial(self._search, query),
                is_sound=lambda found: bool(found.hits) and found.backend in self._chosen_backends,
            )
        except ToolError as error:
            return Output.of_error(f"Error: {query.text}: {error}.", error)
        # After the cache, since what counts as a leak depends on the task.
        hits = [hit for hit in found.hits if not caller.leaks.blocks_hit(hit.link, f"{hit.title}\n{hit.text}")]
        return Output(
            listing(query, hits),
            backends=["cache" if cached else found.backend],
            empty_results=int(not found.hits),
            leaks_blocked=len(found.hits) - len(hits),
            passing_failures=int(found.backend not in self._chosen_backends),
        )

    async def _search(self, query: Query) -> Hits:
        if self.serper:
            try:
                return await self.serper.search(query)
            except KeyRefused as why:
                if self.serper:
                    log.warning("The Serper key in SERPER_KEY_ID %s. Searches go through ddgs from here on.", why)
                self.serper = None
        return await self.ddgs.search(query)


def listing(query: Query, hits: list[Hit]) -> str:
    entries, rank = [], 0
    for hit in hits:
        rank += not hit.label
        head = f"{hit.label}: {hit.title}" if hit.label else f"{rank}. {hit.title}"
        entries.append("\n".join(filter(None, [head, hit.link, hit.text])))
    limits = {"page": query.page if query.page > 1 else None, "from": query.after, "up to": query.before}
    heading = ", ".join([query.text, *(f"{name} {value}" for name, value in limits.items() if value)])
    return "\n\n".join([f"Results for {heading}:", *(entries or ["No results. Try other words."])])
