"""What the tool cache keeps from one run for the next, and what it must not."""

import pytest
from ddgs.ddgs import DDGS

from parallel_synthesis.documents.reading import FileReader
from tests.support.servers import Response
from tests.tools.conftest import html

TABLE = Response("a,b\n1,2\n", 200, {"Content-Type": "text/csv"})


async def test_what_a_fallback_served_marks_its_call_and_is_not_kept(tools, server, site, tmp_path):
    jina, pages = server(lambda _: "Markdown Content:\nfirst rows"), {"/t.csv": Response("busy", 503)}
    url = f"{site(pages).url}/t.csv"
    lesser = await tools(cache=tmp_path, jina_url=jina.url)("visit", url)
    pages["/t.csv"] = TABLE
    whole, again = [await tools(cache=tmp_path, jina_url=jina.url)("visit", url) for _ in range(2)]
    assert ("first rows" in lesser.result, lesser.passing_failures) == (True, 1)
    assert ("1,2" in whole.result, whole.passing_failures, again.backends) == (True, 0, ["cache"])


async def test_a_reader_that_ran_out_of_time_is_our_failure_and_is_tried_again(tools, site, tmp_path):
    (attachment := tmp_path / "t.csv").write_text("a,b\n")
    url, hurried = (
        f"{site({'/t.csv': TABLE}).url}/t.csv",
        tools(attachment, cache=tmp_path / "c", parse_file_timeout=0.001),
    )
    assert (await hurried("parse_file", "t.csv")).service_failures == 1
    assert (await hurried("visit", url)).passing_failures == 1
    assert "1,2" in (await tools(cache=tmp_path / "c")("visit", url)).result


async def test_a_search_by_the_fallback_is_not_served_to_a_run_whose_key_works(tools, server, tmp_path, monkeypatch):
    monkeypatch.setattr(DDGS, "text", lambda *_, **__: [{"title": "By ddgs"}])
    replies = iter([Response({}, 403), {"organic": [{"title": "By Serper"}]}])
    options = {"cache": tmp_path, "serper_key_id": "key-123", "serper_url": server(lambda _: next(replies)).url}
    first, second = [await tools(**options)("search", "tides") for _ in range(2)]
    assert (first.backends, first.passing_failures, second.backends) == (["ddgs"], 1, ["serper"])


@pytest.mark.parametrize("page", [TABLE, html("<p>1,2</p>")])
async def test_a_newer_reader_reads_the_kept_bytes_again(tools, site, tmp_path, monkeypatch, page):
    (attachment := tmp_path / "t.txt").write_text("1,2")
    web = site({"/": page})

    async def misread(*_, **__):
        return "misread"

    with monkeypatch.context() as older:
        older.setattr(FileReader, "version", "older")
        older.setattr(FileReader, "read", misread)
        call = tools(attachment, cache=tmp_path / "c")
        assert all(
            "misread" in each.result for each in (await call("visit", web.url), await call("parse_file", "t.txt"))
        )
    call = tools(attachment, cache=tmp_path / "c")
    assert all("1,2" in each.result for each in (await call("visit", web.url), await call("parse_file", "t.txt")))
    assert len(web.requests) == 1
