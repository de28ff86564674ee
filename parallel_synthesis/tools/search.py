"""The search tool."""

import asyncio
import logging
from functools import partial

from parallel_synthesis.errors import ServiceError, ToolError
from parallel_synthesis.tools.base import Arguments, Caller, OneOrMany, Output
from parallel_synthesis.tools.cache import ToolCache
from parallel_synthesis.tools.settings import Environment
from parallel_synthesis.tools.web.search_services import Ddgs, Hit, Hits, KeyRefused, Serper

log = logging.getLogger(__name__)


class SearchArguments(Arguments):
    query: OneOrMany


class Search:
    name = "search"
    description = "Search the web, for one query or several."
    arguments = SearchArguments

    def __init__(self, environment: Environment, cache: ToolCache) -> None:
        self._cache = cache
        self.serper = Serper(environment) if environment.serper_key_id.get_secret_value() else None
        self.ddgs = Ddgs()

    async def run(self, arguments: SearchArguments, caller: Caller) -> Output:
        return Output.join(await asyncio.gather(*(self._answer(query, caller) for query in arguments.query)))

    async def _answer(self, query: str, caller: Caller) -> Output:
        query = " ".join(query.split())
        try:
            found, cached = await self._cache.get(
                (self.name, query), Hits, partial(self._search, query), worth_keeping=lambda found: bool(found.hits)
            )
        except ToolError as error:
            return Output(f"Error: {query}: {error}.", ok=False, service_failures=int(isinstance(error, ServiceError)))
        # After the cache, since what counts as a leak depends on the task.
        hits = [hit for hit in found.hits if not caller.leaks.blocks_hit(hit.link, f"{hit.title}\n{hit.text}")]
        return Output(
            listing(query, hits),
            backends=["cache" if cached else found.backend],
            empty_results=int(not found.hits),
            leaks_blocked=len(found.hits) - len(hits),
        )

    async def _search(self, query: str) -> Hits:
        if self.serper:
            try:
                return await self.serper.search(query)
            except KeyRefused as why:
                if self.serper:
                    log.warning("The Serper key in SERPER_KEY_ID %s. Searches go through ddgs from here on.", why)
                self.serper = None
        return await self.ddgs.search(query)


def listing(query: str, hits: list[Hit]) -> str:
    entries, rank = [], 0
    for hit in hits:
        rank += not hit.label
        head = f"{hit.label}: {hit.title}" if hit.label else f"{rank}. {hit.title}"
        entries.append("\n".join(filter(None, [head, hit.link, hit.text])))
    return "\n\n".join([f"Results for {query}:", *(entries or ["No results. Try other words."])])
