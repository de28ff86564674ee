import os
import re
from contextlib import AsyncExitStack

import pytest

from parallel_synthesis.spec.tools import TOOL_NAMES, Environment, ToolSettings
from parallel_synthesis.tasks.gaia import Gaia
from parallel_synthesis.tools.browser.chromium import find_chromium
from parallel_synthesis.tools.toolbox import Toolbox
from parallel_synthesis.tools.web.leaks import LeakGuard
from tests.support.servers import Response, serve

# Every name that the tests use. None is ever looked up for real.
HOSTS = {"site.test": ["127.0.0.1"], "inner.test": ["127.0.0.1"]}
QUESTION = "Which ferry, of those in the 1871 timetable, sails from Orrin to Tessel at night?"
TASK_ID = "3f2a9c1e-0000-4000-8000-1234567890ab"


def fake_resolver(host):
    if host not in HOSTS:
        raise OSError("no such host")
    return HOSTS[host]


@pytest.fixture
async def tools(server):
    """Gives the function that an agent calls its tools with. Jina fails every URL unless a test brings its own."""
    async with AsyncExitStack() as stack:

        def make(*attachments, sandbox="none", cache=None, **environment):
            defaults = {"jina_url": server(lambda _: Response({}, 422)).url, "visit_allow_hosts": "site.test"}
            defaults |= {"whisper_model": "openai/whisper-tiny", "archive_requests_per_minute": 60_000}
            settings = ToolSettings(python_sandbox=sandbox, tool_cache=cache)
            toolbox = Toolbox.standard(
                settings, Environment(**(defaults | environment)), fake_resolver, usual=TOOL_NAMES
            )
            for service in toolbox.services:
                stack.push_async_callback(service.close)
            task = stack.enter_context(toolbox.for_task(attachments, LeakGuard(TASK_ID, QUESTION, Gaia.copies)))
            call = task.for_agent("sub_agent_1")
            call.task = task
            return call

        yield make


@pytest.fixture
def site(server):
    """Serves pages by path, as http://site.test."""

    def start(pages):
        found = server(lambda request: pages.get(request.path) or Response("gone", 404))
        found.url = f"http://site.test:{found.server_port}"
        return found

    return start


needs_browser = pytest.mark.skipif(not find_chromium() and not os.environ.get("CI"), reason="Chromium is missing")


@pytest.fixture(scope="module")
async def browsing_toolbox():
    """One Chromium for a file's tests."""
    with serve(lambda _: Response({}, 422)) as jina:
        environment = Environment(jina_url=jina.url, visit_allow_hosts="site.test", browser_timeout=30)
        toolbox = Toolbox.standard(ToolSettings(python_sandbox="none"), environment, fake_resolver, usual=TOOL_NAMES)
        async with toolbox.opened():
            yield toolbox


@pytest.fixture
async def task(browsing_toolbox):
    with browsing_toolbox.for_task((), LeakGuard(TASK_ID, QUESTION, Gaia.copies)) as task:
        yield task


@pytest.fixture
def browse(task):
    """Gives the result's text. A control can be named by a pattern of how the latest view shows it."""
    call = task.for_agent("sub_agent_1")

    async def act(action="open", shown=None, **arguments):
        if shown:
            arguments["control"] = int(re.search(rf"\[(\d+) {shown}", act.record.result)[1])
        act.record = await call("browser", {"action": action, **arguments})
        return act.record.result

    act.call = call
    return act


def html(body, status=200):
    return Response(body, status, {"Content-Type": "text/html; charset=utf-8"})


def redirect(url):
    return Response("", 302, {"Location": url})
