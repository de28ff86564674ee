"""What `visit` keeps for its agent, and the archive's rate."""

import asyncio
import time

import pytest

from tests.support.servers import Response
from tests.tools.conftest import html
from tests.tools.test_downloads import wayback


def gate(request):
    if request.path == "/enter":
        return Response("<p>Welcome", headers={"Content-Type": "text/html", "Set-Cookie": f"id={time.monotonic_ns()}"})
    return html(f"<p>Rain for {request.headers['Cookie']}" if request.headers["Cookie"] else "<p>Enter first")


@pytest.mark.parametrize("jina_works", [False, True])
async def test_an_agent_gets_a_session_of_its_own_whoever_fetched_the_page(tools, server, jina_works):
    url = f"http://site.test:{server(gate).server_port}"
    jina = server(lambda request: "Welcome" if request.path.endswith("/enter") else "Not yet")
    task = tools(**({"jina_url": jina.url} if jina_works else {})).task
    seen = []
    for call in map(task.for_agent, "ab"):
        assert "Rain" not in (await call("visit", url + "/rain")).result
        await call("visit", url + "/enter")
        seen.append((await call("visit", url + "/rain")).result.partition("Rain for id=")[2])
    assert len({*seen, ""}) == 3


async def test_a_cookie_goes_to_its_own_host_alone(tools, server):
    other = server(lambda _: html("<p>Elsewhere"))
    onward = {"Location": f"http://inner.test:{other.server_port}", "Set-Cookie": "id=1"}
    own = server(lambda _: Response("", 302, onward))
    await tools(visit_allow_hosts="site.test inner.test")("visit", f"http://site.test:{own.server_port}")
    assert [request.headers["Cookie"] for request in other.requests] == [None]


async def test_a_form_shows_its_fields_also_behind_jina(tools, site, server):
    form = "<form action=look>Search <input name=q><select name=y><option value=19>2019<option>2020</select></form>"
    url = site({"/a/": html(form)}).url
    for call in (tools(), tools(jina_url=server(lambda _: "Search").url)):
        assert f'[Form: GET {url}/a/look with q="", y=19 or 2020]' in (await call("visit", url + "/a/")).result


@pytest.mark.parametrize("refusals", [0, 1, 99])
async def test_the_archive_is_asked_at_its_rate_and_less_after_a_429(tools, server, refusals):
    urls, asked = [f"http://harbour.test/{number}" for number in range(5)], []
    copies = wayback({("20200101000000", url): html("<p>Old") for url in urls})

    def respond(request):
        asked.extend([time.monotonic()] * request.path.startswith("/cdx"))
        return Response("", 429) if len(asked) <= refusals else copies(request)

    task = tools(archive_url=server(respond).url, archive_requests_per_minute=600).task
    began = time.monotonic()
    records = await asyncio.gather(*(task.for_agent(url[-1])("visit", {"url": url, "date": "2021"}) for url in urls))
    # Lower bounds, which a slow machine cannot break.
    assert asked[-1] - began >= {0: 0.4, 1: 1.1, 99: 2.1}[refusals]
    assert [record.service_failures for record in records] == [refusals == 99] * 5
    assert len(asked) < 10
