"""The interpreter that an agent keeps between its calls."""

import asyncio

import pytest

from tests.tools.test_python import SANDBOXES, TOOL, running_code

AFRESH = "Python has started afresh"
pytestmark = pytest.mark.parametrize("sandbox", SANDBOXES)


async def test_variables_imports_and_functions_outlast_errors_and_exits(tools, sandbox):
    call = tools(sandbox=sandbox)
    await call(TOOL, "import math\nx = 16\ndef half(n):\n    return n / 0")
    assert "return n / 0" in (await call(TOOL, "half(x)")).result
    assert not (await call(TOOL, "exit(3)")).ok
    assert "EOFError" in (await call(TOOL, "input()")).result
    assert (await call(TOOL, "math.sqrt(x)")).result == "4.0"


async def test_agents_share_nothing(tools, sandbox):
    first = tools(sandbox=sandbox)
    await first(TOOL, "secret = 1")
    for other in (first.task.for_agent("sub_agent_2"), tools(sandbox=sandbox)):
        assert "NameError" in (await other(TOOL, "secret")).result


async def test_calls_of_one_reply_run_in_their_order(tools, sandbox):
    call = tools(sandbox=sandbox)
    codes = "import time; time.sleep(0.2); seen = [1]", "seen.append(2)", "seen"
    assert (await asyncio.gather(*(call(TOOL, code) for code in codes)))[-1].result == "[1, 2]"


@pytest.mark.parametrize("fatal", ["while True: pass", "import os; os._exit(0)", "import ctypes; ctypes.string_at(0)"])
@pytest.mark.slow
async def test_a_timeout_or_crash_is_told_once_and_keeps_the_files(tools, sandbox, fatal):
    call = tools(sandbox=sandbox, tool_py_timeout=2)
    await call(TOOL, "x = 1\nunclosed = open('note', 'w')\nunclosed.write('kept')")
    assert AFRESH in (await call(TOOL, fatal)).result
    assert (await call(TOOL, "'x' in dir(), open('note').read()")).result == "(False, 'kept')"


async def test_a_resumed_agent_is_told(tools, sandbox):
    call = tools(sandbox=sandbox).task.for_agent("sub_agent_2", used_before_resume={TOOL})
    assert AFRESH in (await call(TOOL, "1")).result
    assert (await call(TOOL, "2")).result == "2"


@pytest.mark.parametrize("limit", [{"tool_py_max_idle": 2}, {"tool_py_max_idle_mb": 270}])
@pytest.mark.slow
async def test_the_longest_idle_is_closed_and_its_agent_told(tools, sandbox, limit):
    agents = [tools(sandbox=sandbox, **limit).task] * 3
    first, second, third = (task.for_agent(f"sub_agent_{number}") for number, task in enumerate(agents))
    for call in (first, second, third):
        await call(TOOL, "x = b'x' * 10**8")
    assert (await second(TOOL, "len(x)")).result == "100000000"
    record = await first(TOOL, "len(x)")
    assert (AFRESH in record.result, "NameError" in record.result, record.service_failures) == (True, True, 1)


async def test_nothing_runs_between_calls(tools, sandbox):
    call = tools(sandbox=sandbox)
    code = """
        import os, threading, time
        def tick():
            while True:
                open('ticks', 'a').write('.')
                time.sleep(0.01)
        if not os.fork():
            os.fork() and os._exit(0)
            tick()
        threading.Thread(target=tick).start()
        time.sleep(0.2)
    """
    assert (await call(TOOL, code)).ok
    ticks = call.task.workspace.scratch("sub_agent_1") / "ticks"
    await asyncio.sleep(0.1)
    before = ticks.read_text()
    await asyncio.sleep(0.3)
    assert ticks.read_text() == before != ""


async def test_an_interpreter_that_wakes_between_calls_is_closed(tools, sandbox):
    before, call = set(running_code()), tools(sandbox=sandbox)
    await call(TOOL, "import threading\ndef spin():\n    while True: pass\nthreading.Thread(target=spin).start()")
    await asyncio.sleep(0.1)
    (frozen,) = [process for process in set(running_code()) - before if process.status() == "stopped"]
    frozen.resume()
    async with asyncio.timeout(60):
        while frozen.is_running():  # noqa: ASYNC110 (another process has no event to wait for)
            await asyncio.sleep(0.05)
    assert AFRESH in (await call(TOOL, "1")).result


@pytest.mark.slow
async def test_the_libraries_that_the_description_lists_can_be_used(tools, sandbox):
    call = tools(sandbox=sandbox, tool_py_timeout=120)
    listed = call.task.toolbox.tools[TOOL].description.partition("Libraries: ")[2].rstrip(".")
    assert {"pandas", "scipy", "sympy", "PIL", "networkx"} <= set(listed.split(", "))
    plot = "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.savefig('plot.png')"
    assert (await call(TOOL, f"import os, {listed}\n{plot}\nos.listdir()")).result.endswith("['plot.png']")
