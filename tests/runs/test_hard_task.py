"""A whole run on a small site. The scripted model knows only what it is sent, so a fact that is withheld fails it."""

import random
import re

import pytest

from tests.support.commands import read_rows, run, server_flags, succeeded, write_tasks
from tests.support.servers import Response, call, scripted, turn_of
from tests.tools.conftest import html
from tests.tools.test_downloads import wayback
from tests.tools.test_python import needs_sandbox

pytestmark = pytest.mark.slow

PAGES = 12
OLD_PAGE = "http://harbour.test/fees"


def model(body):
    messages = [message["content"] or "" for message in body["messages"]]
    last, said = messages[-1], "\n".join(messages[2:])
    if turn_of(body) == 0:
        return call("visit", url=re.search(r"Begin at (\S+)", messages[1])[1])
    if link := re.search(r"\[(?:onward|the ledger)\]\((\S+)\)", last):
        when = re.search(r"fees as of (\S+) at (\S+)", last)
        return (f"Remember: {when[1]} {when[2]}\n" if when else "") + call("visit", url=link[1])
    if saved := re.search(r"in your folder as (\S+),", last):
        return call("PythonInterpreter", code=f"import pandas\nledger = pandas.read_csv('{saved[1]}')\nprint('loaded')")
    if "loaded" in last:
        return call("PythonInterpreter", code="print('tons', ledger.tons.sum())")
    if re.search(r"tons \d+", last):
        date, url = re.search(r"Remember: (\S+) (\S+)", said).groups()
        return call("visit", url=url, date=date)
    fee, tons = re.search(r"The fee is (\d+)", last)[1], re.search(r"tons (\d+)", said)[1]
    return f"<answer>{int(fee) * int(tons)}</answer>"


@needs_sandbox
@pytest.mark.parametrize("tool_format", ["native", "tags"])
def test_links_a_download_python_and_the_archive(server, tmp_path, tool_format):
    chance = random.Random(7)
    tons, names = (
        [chance.randrange(1000) for _ in range(20_000)],
        [f"/{chance.getrandbits(48):x}" for _ in range(PAGES)],
    )
    filler = "<p>The harbour master noted nothing of interest on this day.</p>" * 250
    links = [f"<a href='{name}'>onward</a>" for name in names[1:]] + ["<a href='/files/ledger.csv'>the ledger</a>"]
    links[1] += f"<p>Use the fees as of 2019-03-01 at {OLD_PAGE} only.</p>"
    pages = {name: html(filler + link) for name, link in zip(names, links, strict=True)}
    pages["/files/ledger.csv"] = "day,tons\n" + "".join(f"{day},{each}\n" for day, each in enumerate(tons))
    site = server(lambda request: pages[request.path])
    fees = {"20180505000000": 7, "20190302000000": 9}
    archive = server(wayback({(stamp, OLD_PAGE): html(f"The fee is {fee}.") for stamp, fee in fees.items()}))
    chat = server(scripted(model))
    task = {"task_id": "dues", "Question": f"What dues are owed? Begin at {site.url}{names[0]}"}
    tasks = write_tasks(tmp_path / "tasks.jsonl", [task | {"Final answer": str(7 * sum(tons))}])
    flags = ["--tasks", tasks, "--method", "baseline", "--max_model_len", 32_768, "--tool_format", tool_format]
    env = {"VISIT_ALLOW_HOSTS": site.url.removeprefix("http://"), "ARCHIVE_URL": archive.url}
    env["JINA_URL"] = server(lambda _: Response({}, 422)).url
    succeeded(
        run("parallel-synthesis", "run", *flags, *server_flags(chat), "--output_dir", "run", cwd=tmp_path, env=env)
    )

    (row,) = read_rows(tmp_path / "run")
    assert (row["correct"], row["agents"][0]["ending"]) == (True, "answered")
    assert len(chat.requests) == PAGES + 5
    assert row["agents"][0]["set_aside"]
