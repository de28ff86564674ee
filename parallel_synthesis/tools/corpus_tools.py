"""The search and visit tools over local documents: the run's corpus, or else the task's own paragraphs."""

import asyncio

from parallel_synthesis.errors import ToolError
from parallel_synthesis.tools.base import Caller, Output
from parallel_synthesis.tools.corpus import Corpus
from parallel_synthesis.tools.search import SearchArguments, listing
from parallel_synthesis.tools.settings import Environment
from parallel_synthesis.tools.visit import VisitArguments, excerpt
from parallel_synthesis.tools.web.leaks import Leak
from parallel_synthesis.tools.web.search_services import Hit

_MOST_HITS = 5
_BACKEND = "corpus"


def _documents_of(caller: Caller) -> Corpus:
    if caller.corpus is None:
        raise ToolError("This task has no documents.")
    return caller.corpus


class CorpusSearch:
    name = "search"
    description = "Search the documents, for one query or several."
    arguments = SearchArguments

    async def run(self, arguments: SearchArguments, caller: Caller) -> Output:
        return Output.join([self._answer(" ".join(query.split()), caller) for query in arguments.query])

    def _answer(self, query: str, caller: Caller) -> Output:
        passages = _documents_of(caller).search(query, _MOST_HITS)
        found = [Hit(title=each.document.title, link=each.document.address, text=each.text) for each in passages]
        hits = [hit for hit in found if not caller.leaks.blocks_hit(hit.link, hit.text)]
        return Output(
            listing(query, hits),
            backends=[_BACKEND],
            empty_results=int(not found),
            leaks_blocked=len(found) - len(hits),
        )


class CorpusVisit:
    name = "visit"
    description = "Read whole documents, by the address that search gave. The goal says what you are looking for."
    arguments = VisitArguments

    def __init__(self, environment: Environment) -> None:
        self._max_chars = environment.visit_max_chars

    async def run(self, arguments: VisitArguments, caller: Caller) -> Output:
        return Output.join([await self._visit(name, arguments, caller) for name in arguments.url])

    async def _visit(self, name: str, arguments: VisitArguments, caller: Caller) -> Output:
        try:
            document = _documents_of(caller).find(name)
            if document is None:
                raise ToolError("there is no such document, and no web. Find documents with search")
            if caller.leaks.blocks_page(document.address, document.text):
                raise Leak
            text = await asyncio.to_thread(excerpt, document.text, arguments, self._max_chars)
        except ToolError as error:
            leaks = int(isinstance(error, Leak))
            return Output(f"Error: {name}: {str(error).rstrip('.')}.", ok=False, leaks_blocked=leaks)
        return Output(f"Content of {name}:\n{text}", backends=[_BACKEND])
