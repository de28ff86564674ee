"""Serper, and ddgs for those with no key."""

import datetime
import json
import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import requests
from pydantic import BaseModel
from requests.adapters import HTTPAdapter

from parallel_synthesis.errors import ServiceError, ToolError, Unavailable
from parallel_synthesis.spec.tools import Environment
from parallel_synthesis.system.retry import retry_after, retrying
from parallel_synthesis.tools.web.transport import NETWORK_ERRORS, Pacer, in_thread, name_failure

_MOST_HITS = 10
_MOST_CONNECTIONS = 64
_REQUEST_SEC = 20
_SEARCH_SEC = 90
_TRIES = 4
_DDGS_INTERVAL_SEC = 1.0
_TITLE_COMPLETIONS = "wikipedia", "grokipedia"  # their one hit each would pass for the result of a throttled search
_COMMON_WORD = "weather"
_BEFORE_THE_WEB = "1990-01-01"
_OPERATORS = re.compile(r'\b[a-z]+:(?=\S)|["()*]|(?<!\S)[-+]|\b(?:OR|AND)\b')


@dataclass(frozen=True)
class Query:
    text: str
    page: int = 1
    after: datetime.date | None = None
    before: datetime.date | None = None
    """Both days count as inside the range."""

    @property
    def key(self) -> tuple[str, ...]:
        """For the cache, where a plain query is known by its text alone."""
        return (self.text,) if self == Query(self.text) else (self.text, f"{self.page} {self.after} {self.before}")


class Hit(BaseModel):
    title: str = ""
    link: str = ""
    text: str = ""
    label: str = ""
    """Set for the answer box and the knowledge graph."""


class Hits(BaseModel):
    backend: str
    hits: list[Hit]


class KeyRefused(Exception):
    """For good: the key is wrong, or its credits are spent."""


class Serper:
    def __init__(self, environment: Environment) -> None:
        url = environment.serper_url
        self._url = url if urlsplit(url).path.strip("/") else f"{url.rstrip('/')}/search"
        self._key = environment.serper_key_id.get_secret_value()
        # A tenth slower than the limit, since requests do not arrive as evenly as they leave.
        self.pacer = Pacer(1.1 / environment.serper_requests_per_second)
        # One session keeps its connections, and reads the proxy settings once and not for every query.
        self._session = requests.Session()
        self._session.mount(self._url, HTTPAdapter(pool_maxsize=_MOST_CONNECTIONS))
        self._network: Any = self._session.merge_environment_settings(self._url, {}, None, None, None)
        self._session.trust_env = False

    async def search(self, query: Query) -> Hits:
        status, body = await self._post(query)
        if status == 400 and str(body.get("message")).startswith("Query pattern not allowed"):
            status, body = await self._post(replace(query, text=" ".join(_OPERATORS.sub(" ", query.text).split())))
        if status in (401, 403):
            raise KeyRefused("was refused")
        if status == 400 and "not enough credits" in str(body.get("message")).lower():
            raise KeyRefused("has no credits left")
        if status != 200:
            kind = ToolError if status == 400 else ServiceError  # only a 400 is about the query
            raise kind(f"the search service answered HTTP {status} {str(body.get('message', ''))[:200]}")
        return Hits(backend="serper", hits=_serper_hits(body))

    async def _post(self, query: Query) -> tuple[int, dict[str, Any]]:
        retry = retrying(lambda error: isinstance(error, Unavailable), _TRIES, _REQUEST_SEC)
        response: requests.Response = await retry(self._post_once, query)
        try:
            return response.status_code, dict(json.loads(response.content))
        except (TypeError, ValueError):
            raise ServiceError(f"the search service answered HTTP {response.status_code} with no results") from None

    async def _post_once(self, query: Query) -> requests.Response:
        await self.pacer.wait()
        try:
            response = await in_thread(partial(self._send, query), _SEARCH_SEC)
        except NETWORK_ERRORS as error:
            raise Unavailable(f"the search service was not reached: {name_failure(error)}") from None
        if response.status_code == 429 or response.status_code >= 500:
            wait_sec = retry_after(response.headers.get("Retry-After"))
            raise Unavailable(f"the search service answered HTTP {response.status_code}", wait_sec)
        return response

    def _send(self, query: Query) -> requests.Response:
        body: dict[str, Any] = {"q": query.text} | ({"page": query.page} if query.page > 1 else {})
        ends = {"cd_min": query.after, "cd_max": query.before}
        if dates := [f"{name}:{day.month}/{day.day}/{day.year}" for name, day in ends.items() if day]:
            body["tbs"] = ",".join(["cdr:1", *dates])
        # A redirect would carry the key to another host.
        return self._session.send(
            self._session.prepare_request(requests.Request("POST", self._url, {"X-API-KEY": self._key}, json=body)),
            timeout=_REQUEST_SEC,
            allow_redirects=False,
            **self._network,
        )


def _serper_hits(body: dict[str, Any]) -> list[Hit]:
    hits = []
    if box := body.get("answerBox"):
        text = _lines(box.get("answer"), box.get("snippet") or ", ".join(box.get("snippetHighlighted") or ()))
        hits.append(Hit(label="Answer box", title=_lines(box.get("title")), link=_lines(box.get("link")), text=text))
    if graph := body.get("knowledgeGraph"):
        facts = [f"{name}: {value}" for name, value in (graph.get("attributes") or {}).items()]
        text = _lines(graph.get("type"), graph.get("description"), *facts)
        link = _lines(graph.get("descriptionLink"))
        hits.append(Hit(label="Knowledge graph", title=_lines(graph.get("title")), link=link, text=text))
    for item in (body.get("organic") or [])[:_MOST_HITS]:
        text = _lines(item.get("date"), item.get("snippet"))
        hits.append(Hit(title=_lines(item.get("title")), link=_lines(item.get("link")), text=text))
    return hits


def _lines(*parts: object) -> str:
    return "\n".join(str(part) for part in parts if part).encode("utf-8", "replace").decode()


class Ddgs:
    def __init__(self) -> None:
        self.pacer = Pacer(_DDGS_INTERVAL_SEC)

    async def search(self, query: Query) -> Hits:
        retry = retrying(lambda error: isinstance(error, Unavailable), _TRIES, _REQUEST_SEC)
        found: list[dict[str, Any]] = await retry(self._search_once, query)
        hits = [
            Hit(title=_lines(h.get("title")), link=_lines(h.get("href")), text=_lines(h.get("body"))) for h in found
        ]
        return Hits(backend="ddgs", hits=hits)

    async def _search_once(self, query: Query) -> list[dict[str, Any]]:
        """ddgs reports throttled engines as no results, so an empty one is checked with a word that always has hits."""
        from ddgs.engines import ENGINES

        options: dict[str, Any] = {"page": query.page} if query.page > 1 else {}
        engines = ",".join(name for name in ENGINES["text"] if name not in _TITLE_COMPLETIONS)
        if query.after or query.before:  # of its engines, only this one takes a range
            engines = "duckduckgo"
            options["timelimit"] = f"{query.after or _BEFORE_THE_WEB}..{query.before or datetime.date.today()}"
        found = await self._ask(query.text, backend=engines, **options)
        if not found and not await self._ask(_COMMON_WORD, backend=engines):
            raise Unavailable("the search engines are turning requests away")
        return found

    async def _ask(self, text: str, **options: Any) -> list[dict[str, Any]]:
        from ddgs import DDGS
        from ddgs.exceptions import DDGSException

        await self.pacer.wait()
        try:
            return await in_thread(lambda: DDGS(timeout=10).text(text, max_results=_MOST_HITS, **options), _SEARCH_SEC)
        except TimeoutError:
            raise ServiceError("the search timed out") from None
        except DDGSException as error:
            if "No results" in str(error):
                return []
            raise ServiceError(f"the search failed ({' '.join(str(error).split())[:150]})") from None
