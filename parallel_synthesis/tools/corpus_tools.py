"""The search and visit tools over local documents: the run's corpus, or else the task's own paragraphs."""

import asyncio

from pydantic.json_schema import SkipJsonSchema

from parallel_synthesis.errors import ToolError
from parallel_synthesis.spec.tools import Environment
from parallel_synthesis.tools.base import Caller, Output, Phrase
from parallel_synthesis.tools.corpus import Corpus
from parallel_synthesis.tools.search import SearchArguments, listing
from parallel_synthesis.tools.visit import VisitArguments, excerpt
from parallel_synthesis.tools.web.leaks import Leak
from parallel_synthesis.tools.web.search_services import Hit, Query

_MOST_HITS = 5
_BACKEND = "corpus"
_NO_DATES = "These documents have no dates. Call again without one."


def _documents_of(caller: Caller) -> Corpus:
    if caller.corpus is None:
        raise ToolError("This task has no documents.")
    return caller.corpus


# Dates are taken only so that they can be refused. A model may know them from the tools for the web.
class CorpusSearchArguments(SearchArguments):
    after: SkipJsonSchema[Phrase] = ""
    before: SkipJsonSchema[Phrase] = ""


class CorpusVisitArguments(VisitArguments):
    date: SkipJsonSchema[Phrase] = ""


class CorpusSearch:
    name = "search"
    description = "Search the documents, for one query or several."
    arguments = CorpusSearchArguments

    async def run(self, arguments: SearchArguments, caller: Caller) -> Output:
        if arguments.after or arguments.before:
            raise ToolError(_NO_DATES)
        queries = [Query(" ".join(text.split()), arguments.page) for text in arguments.query]
        return Output.join([self._answer(query, caller) for query in queries])

    def _answer(self, query: Query, caller: Caller) -> Output:
        passages = _documents_of(caller).search(query.text, _MOST_HITS * query.page)[_MOST_HITS * (query.page - 1) :]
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
    arguments = CorpusVisitArguments

    def __init__(self, environment: Environment) -> None:
        self._max_chars = environment.visit_max_chars

    async def run(self, arguments: VisitArguments, caller: Caller) -> Output:
        if arguments.date:
            raise ToolError(_NO_DATES)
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
