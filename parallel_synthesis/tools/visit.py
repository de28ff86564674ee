"""The visit tool."""

import asyncio

import requests

from parallel_synthesis.errors import ToolError
from parallel_synthesis.tools.base import Arguments, Caller, OneOrMany, Output
from parallel_synthesis.tools.settings import Environment


class VisitArguments(Arguments):
    url: OneOrMany
    goal: str = ""


class Visit:
    name = "visit"
    description = "Read web pages. The goal says what you are looking for."
    arguments = VisitArguments

    def __init__(self, environment: Environment) -> None:
        self._environment = environment

    async def run(self, arguments: VisitArguments, caller: Caller) -> Output:
        return Output.join(await asyncio.gather(*(asyncio.to_thread(self._visit, url) for url in arguments.url)))

    def _visit(self, url: str) -> Output:
        environment = self._environment
        headers = {"Authorization": f"Bearer {environment.jina_keys[0]}"} if environment.jina_keys else {}
        address = f"{environment.jina_url.rstrip('/')}/{url}"
        reply = requests.get(address, headers=headers, timeout=environment.jina_visit_timeout)
        if not reply.ok or "Warning: Target URL returned error" in reply.text:
            raise ToolError(f"{url} could not be read.")
        return Output(reply.text[: environment.visit_max_chars], backends=["jina"])
