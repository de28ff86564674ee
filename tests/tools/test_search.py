import asyncio
import json
import time
from itertools import pairwise
from types import SimpleNamespace

import pytest
from ddgs.ddgs import DDGS
from ddgs.exceptions import DDGSException
from ddgs.http_client import HttpClient

from parallel_synthesis.tools.web import search_services
from parallel_synthesis.tools.web.transport import Pacer
from tests.support.servers import Response
from tests.tools.conftest import QUESTION, TASK_ID

HIT = {"title": "Tides", "link": "https://site.test/tides", "snippet": "High at noon."}
REAL_SEARCH = DDGS.text


@pytest.fixture(autouse=True)
def ddgs(monkeypatch):
    """ddgs has no setting for its engines' addresses, so its one method is replaced."""

    def text(self, query, **_):
        if query == "nothing":
            raise DDGSException("No results found.")
        return [{"title": "Found", "href": "https://site.test", "body": "by ddgs"}]

    monkeypatch.setattr(DDGS, "text", text)


@pytest.fixture
def serper(server, tools):
    def start(respond, **options):
        service = server(respond)
        return service, tools(
            serper_key_id="key-123", serper_url=service.url, serper_requests_per_second=200, **options
        )

    return start


async def test_answer_box_knowledge_graph_and_hits(serper):
    graph = {"title": "Orrin", "type": "Port", "attributes": {"Founded": 1871}}
    body = {"answerBox": {"snippetHighlighted": ["noon"]}, "knowledgeGraph": graph, "organic": [HIT, {"title": "Bare"}]}
    service, call = serper(lambda _: body)
    record = await call("search", {"query": 'tide "times"'})
    for part in ("Answer box: \nnoon", "Founded: 1871", "1. Tides\nhttps://site.test/tides\nHigh at noon.", "2. Bare"):
        assert part in record.result
    (request,) = service.requests
    assert (request.path, request.json, request.headers["X-API-KEY"]) == ("/search", {"q": 'tide "times"'}, "key-123")
    assert record.backends == ["serper"]


@pytest.mark.parametrize(("status", "message"), [(403, "Unauthorized."), (400, "Not enough credits")])
async def test_a_dead_key_is_told_once_and_ddgs_serves(serper, caplog, status, message):
    service, call = serper(lambda _: Response({"message": message}, status))
    call.task.toolbox.tools["search"].ddgs.pacer = Pacer(0)
    assert (await call("search", {"query": ["a", "b"]})).backends == ["ddgs", "ddgs"]
    service.requests.clear()
    assert "by ddgs" in (await call("search", "c")).result
    assert (len(caplog.records), service.requests) == (1, [])


async def test_a_barred_query_is_tried_in_plain_words_and_a_rate_limit_is_waited_out(serper):
    replies = iter([Response({}, 429), Response({"message": "Query pattern not allowed for free accounts"}, 400)])
    service, call = serper(lambda _: next(replies, {"organic": [HIT]}))
    assert (await call("search", 'site:orrin.test "tide times"')).ok
    assert service.requests[-1].json == {"q": "orrin.test tide times"}


async def test_empty_results_are_counted_and_not_cached(tools):
    call = tools()
    records = [await call("search", "nothing") for _ in range(2)]
    assert [(record.ok, record.empty_results, record.backends) for record in records] == [(True, 1, ["ddgs"])] * 2


async def test_throttled_engines_are_an_outage_whatever_the_encyclopedias_complete(tools, monkeypatch):
    def request(_, method, url, **__):
        titles = json.dumps({"results": [{"title": "Harbour", "snippet": "Water.", "slug": "Harbour"}]})
        return SimpleNamespace(status_code=200 if "grokipedia" in url else 429, text=titles)

    monkeypatch.setattr(DDGS, "text", REAL_SEARCH)
    monkeypatch.setattr(HttpClient, "request", request)
    monkeypatch.setattr(search_services, "_TRIES", 1)
    (call := tools()).task.toolbox.tools["search"].ddgs.pacer = Pacer(0)
    record = await call("search", "harbour ledger")
    assert (record.ok, record.service_failures) == (False, 1)


async def test_the_pacer_never_lets_two_requests_closer_than_its_interval():
    pacer, times = Pacer(0.02), []

    async def request():
        await pacer.wait()
        times.append(time.monotonic())

    await asyncio.gather(*(request() for _ in range(5)))
    assert min(later - earlier for earlier, later in pairwise(times)) > 0.015


async def test_identical_calls_run_once_failures_are_not_kept_and_a_folder_outlasts_the_run(serper, tmp_path):
    replies = iter([Response({"message": "bad request for key-123"}, 400)])
    service, call = serper(lambda _: next(replies, {"organic": [HIT]}), cache=tmp_path / "cache")
    assert (await call("search", "tides")).result.endswith("bad request for [key].")
    records = await asyncio.gather(*(call("search", "tides") for _ in range(3)))
    assert [record.backends for record in records] == [["serper"], ["cache"], ["cache"]]
    assert len(service.requests) == 2

    later_service, later = serper(lambda _: {}, cache=tmp_path / "cache")
    assert (await later("search", "tides")).result == records[0].result
    assert not later_service.requests


async def test_hits_that_leak_are_dropped_and_counted(serper):
    leaks = [
        {"link": "https://huggingface.co/datasets/someone/GAIA-copy"},
        {"link": f"https://site.test/{TASK_ID}.json"},
        {"snippet": f"{QUESTION.upper()} Petrel"},
    ]
    body = {"answerBox": {"title": QUESTION, "answer": "Petrel"}, "organic": [*(HIT | leak for leak in leaks), HIT]}
    record = await serper(lambda _: body)[1]("search", "ferry")
    assert (record.leaks_blocked, record.result.count("Tides")) == (4, 1)
    assert "Petrel" not in record.result


async def test_a_further_page_and_a_date_range_are_searches_of_their_own(serper):
    service, call = serper(lambda _: {"organic": [HIT]})
    for options in ({}, {"page": 2}, {"after": "2019", "before": "March 2021"}, {"page": 1, "after": ""}):
        assert (await call("search", {"query": "tides", **options})).ok
    assert [request.json for request in service.requests] == [
        {"q": "tides"},
        {"q": "tides", "page": 2},
        {"q": "tides", "tbs": "cdr:1,cd_min:1/1/2019,cd_max:3/31/2021"},
    ]


async def test_ddgs_is_given_the_page_and_the_range(tools, monkeypatch):
    monkeypatch.setattr(
        DDGS, "text", lambda _, query, **options: [{"body": f"{options['page']} {options['timelimit']}"}]
    )
    record = await tools()("search", {"query": "tides", "page": 3, "after": "2019-05", "before": "2020"})
    assert "3 2019-05-01..2020-12-31" in record.result
