"""The search tool."""

import asyncio

import requests

from parallel_synthesis.errors import ToolError
from parallel_synthesis.tools.base import Arguments, Caller, OneOrMany, Output
from parallel_synthesis.tools.settings import Environment


class SearchArguments(Arguments):
    query: OneOrMany


class Search:
    name = "search"
    description = "Search the web, for one query or several."
    arguments = SearchArguments

    def __init__(self, environment: Environment) -> None:
        self._environment = environment

    async def run(self, arguments: SearchArguments, caller: Caller) -> Output:
        return Output.join(await asyncio.gather(*(asyncio.to_thread(self._search, q) for q in arguments.query)))

    def _search(self, query: str) -> Output:
        if key := self._environment.serper_key_id.get_secret_value():
            reply = requests.post(
                self._environment.serper_url, json={"q": query}, headers={"X-API-KEY": key}, timeout=20
            )
            if not reply.ok:
                raise ToolError(f"The search service answered HTTP {reply.status_code}.")
            backend = "serper"
            hits = [(hit["title"], hit["link"], hit.get("snippet", "")) for hit in reply.json().get("organic", [])]
        else:
            from ddgs import DDGS

            backend = "ddgs"
            hits = [(hit["title"], hit["href"], hit["body"]) for hit in DDGS().text(query)]
        listed = "\n\n".join("\n".join(hit) for hit in hits) or "Nothing was found."
        return Output(f"Results for {query}:\n\n{listed}", backends=[backend], empty_results=int(not hits))
