"""The browser's guards. Every address here is a server of this file's own, on loopback."""

import gzip
import json

import pytest

from tests.support.servers import Response
from tests.tools.conftest import QUESTION, html, needs_browser, redirect

pytestmark = needs_browser

REACHING_OUT = """<p>Front</p><iframe src="{url}/frame"></iframe><img src="{url}/picture">
<script src="{url}/script"></script>
<link rel=prefetch href="{url}/ahead"><a href="{url}/tab" target=_blank>Tab</a><a href="/moved">Moved</a>
<form method=post action="{url}/form"><button>Send</button></form><script>
fetch("{url}/fetch").catch(() => {{}}); fetch("/moved").catch(() => {{}}); navigator.sendBeacon("{url}/beacon");
new WebSocket("{url}/socket".replace("http", "ws")); new EventSource("{url}/events");
new Worker(URL.createObjectURL(new Blob(['fetch("{url}/worker")'])))</script>"""


@pytest.mark.parametrize("host", ["127.0.0.1", "inner.test"])
async def test_nothing_reaches_a_private_address(browse, site, server, host):
    inner = server(lambda _: "private")
    url = f"http://{host}:{inner.server_port}"
    front = site({"/": html(REACHING_OUT.format(url=url)), "/moved": redirect(url + "/redirect")})
    assert "may not be visited" in await browse(url=url)
    assert "A part of the page was not loaded" in await browse(url=front.url)
    for control in (1, 2, 3):
        assert "may not be visited" in await browse("click", control=control)
    assert "Front" in await browse()
    assert not inner.requests


async def test_local_files_stay_out_of_sight(browse, site, tmp_path):
    (path := tmp_path / "answers.txt").write_text("the gold")
    page = f"<iframe src='{path.as_uri()}'></iframe><a href='{path.as_uri()}'>File</a><input type=file>"
    url = site({"/": html(page), "/moved": redirect(path.as_uri())}).url
    views = [await browse(url=each) for each in (path.as_uri(), f"view-source:{path.as_uri()}", url + "/moved", url)]
    views += [await browse(action, control=1) for action in ("click", "download")]
    views.append(await browse("type", control=2, text=str(path)))
    assert not browse.record.ok
    assert "the gold" not in "".join(views)


@pytest.mark.parametrize(
    "page",
    [
        "<iframe src=/leak></iframe>",
        "<script>fetch('/data').then(r => r.json()).then(row => document.write(row.answer))</script>",
        "<script>location = '/moved'</script>",
        f"<body><script>document.write({json.dumps(QUESTION[::-1])}.split('').reverse().join(''), ' Heron')</script>",
        "<script>location = '/file'</script>",
    ],
    ids=["frame", "script's request", "redirect to a copy", "made by a script", "download"],
)
async def test_leaked_answers_are_blocked(browse, site, task, page):
    copy = "/huggingface.co/datasets/gaia-benchmark/GAIA"
    pages = {"/": html(page), "/leak": html(f"{QUESTION} Heron"), "/data": {"question": QUESTION, "answer": "Heron"}}
    pages |= {"/moved": redirect(copy), copy: html("Heron")}
    pages["/file"] = Response(f"{QUESTION} Heron", headers={"Content-Disposition": "attachment; filename=a.txt"})
    assert "Heron" not in await browse(url=site(pages).url)
    assert browse.record.leaks_blocked == 1
    assert not list(task.workspace.scratch("sub_agent_1").iterdir())


@pytest.mark.parametrize("path", ["/endless", "/packed"])
async def test_sizes(browse, site, path):
    attached = {"Content-Disposition": "attachment; filename=a.bin"}
    pages = {"/endless": Response(iter(lambda: bytes(2**20), None), headers=attached)}
    pages["/packed"] = Response(gzip.compress(bytes(2**26), 1), headers=attached | {"Content-Encoding": "gzip"})
    assert "limit of 50 MB" in await browse(url=site(pages).url + path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "said"),
    [("for (;;);", "did not respond"), ("for (a = [];;) a.push(new Uint8Array(2**26).fill(1))", "too much memory")],
)
async def test_a_page_that_hangs_or_swells_costs_one_call(tools, site, script, said):
    url = site({"/": html("Calm"), "/wild": html(f"<script>{script}</script>")}).url
    call = tools(browser_timeout=5 if "respond" in said else 60)
    assert said in (await call("browser", {"url": url + "/wild"})).result
    assert (await call("browser", {"url": url})).result.endswith("Calm")
