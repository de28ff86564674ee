"""PythonInterpreter, in the real sandbox."""

import asyncio
import os
import shlex
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from parallel_synthesis.sandbox import launcher
from parallel_synthesis.sandbox.isolation import bubblewrap_fault
from parallel_synthesis.tasks.gaia_files import DEMO_TASKS
from tests.support.commands import refusal, run

needs_sandbox = pytest.mark.skipif(
    bool(bubblewrap_fault()) and not os.environ.get("CI"), reason="bubblewrap does not work here"
)
SANDBOXES = ["none", pytest.param("auto", marks=needs_sandbox)]
TOOL = "PythonInterpreter"


@pytest.fixture(params=[TOOL, "shell"])
def run_code(request):
    """Python code, given to the interpreter or run by a command."""
    if request.param == TOOL:
        return lambda call, code: call(TOOL, code)
    return lambda call, code: call("shell", f"python -uc {shlex.quote(code)}")


@pytest.mark.parametrize("sandbox", SANDBOXES)
@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ("x = 6\nx * 7", "42"),
        ("import pandas, numpy\nnumpy.sum(pandas.read_excel('stock.xlsx').Shelf)", "50"),
        ("import os; sorted(os.listdir())", "['stock.xlsx']"),
        ("import os; [name for name in os.environ if 'KEY' in name or 'HF_' in name]", "[]"),
        ("import multiprocessing as m\ndef f(x): return x + 1\nwith m.Pool(2) as p: print(p.map(f, [1, 2]))", "[2, 3]"),
        ("print('é'); exit()", "é"),
    ],
)
async def test_results(tools, sandbox, code, shown, monkeypatch):
    monkeypatch.setenv("SERPER_KEY_ID", "secret")
    record = await tools(DEMO_TASKS.with_name("stock.xlsx"), sandbox=sandbox)(TOOL, code)
    assert (record.result, record.ok) == (shown, True)


async def test_an_error_keeps_the_output_and_shows_the_line(tools):
    record = await tools()(TOOL, "print('so far')\n1 / 0")
    assert record.result.startswith('so far\nTraceback (most recent call last):\n  File "<code>", line 2')
    assert not record.ok


@needs_sandbox
async def test_the_sandbox_shows_no_answers_and_has_no_network_or_rights(
    tools, run_code, server, tmp_path, monkeypatch
):
    monkeypatch.setenv("SERPER_KEY_ID", "secret")
    (tmp_path / "answers.txt").write_text("the gold")
    (tmp_path / "a.txt").write_text("attached")
    ours = server(lambda _: "reached")
    call = tools(tmp_path / "a.txt", sandbox="auto")
    hidden = [tmp_path, DEMO_TASKS, Path(__file__), Path.home() / ".cache", Path("/etc/passwd")]
    seen = f"[p for p in {list(map(str, hidden))} if os.path.exists(p)] + [n for n in os.environ if 'KEY' in n]"
    assert (await run_code(call, f"import os; print({seen})")).result == "[]"
    for code in (
        f"import socket; socket.create_connection(('127.0.0.1', {ours.server_port}), 2)",
        "open('a.txt', 'w')",
        "open('/x', 'w')",
        "open('/dev/x', 'w')",
        "open('/usr/bin/x', 'w')",
        "open('/run/bin/x', 'w')",
        "import os; open(os.__file__, 'a')",
    ):
        assert "[Errno" in (await run_code(call, code)).result, code
    assert "CapEff:\t0000000000000000" in (await run_code(call, "print(open('/proc/self/status').read())")).result
    assert not ours.requests


@pytest.mark.parametrize("sandbox", SANDBOXES)
@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ("while True: pass", "timed out after 3 s"),
        ("bytearray(2**30)", "MemoryError"),
        ("for _ in range(12):\n  if not os.fork(): break\ntime.sleep(9)", "more than 10 processes"),
        ("os.fork(); os.fork(); x = b'x' * 2**27; time.sleep(9)", "more than 256 MB of memory"),
        ("for n in range(9): open(str(n), 'wb').write(bytes(2**20))", "more than 4 MB to disk"),
        ("print('x' * 10**7, 'the end')", "bytes of output are left out"),
    ],
)
@pytest.mark.slow
async def test_limits(tools, run_code, sandbox, code, shown):
    call = tools(sandbox=sandbox, tool_py_timeout=3)
    tool = call.task.toolbox.tools[TOOL]
    tool.runs.limits = replace(tool.runs.limits, memory_bytes=2**28, processes=10, disk_bytes=2**22)
    result = (await run_code(call, f"import os, time\nprint('so far')\n{code}")).result
    assert result.startswith("so far")
    assert shown in result
    assert len(result) < 21_000


def running_code():
    return [p for p in psutil.process_iter(["cmdline"]) if launcher.__doc__ in " ".join(p.info["cmdline"] or ())]


@needs_sandbox
@pytest.mark.parametrize("cancelled", [False, True])
@pytest.mark.slow
async def test_no_process_is_left_behind(tools, cancelled):
    before = set(running_code())
    code = "import os, time\nif not os.fork():\n  os.setsid(); time.sleep(60)\ntime.sleep(2)"
    call = tools(sandbox="auto")
    task = asyncio.create_task(call(TOOL, code))
    while len(started := set(running_code()) - before) < 4:  # bubblewrap twice, the code, its child
        assert not task.done()
        await asyncio.sleep(0.02)
    if cancelled:
        task.cancel()
    await asyncio.wait([task])
    if not cancelled:
        assert sorted(process.status() for process in set(running_code()) - before) == ["sleeping"] * 2 + ["stopped"]
        call.task.workspace.release("sub_agent_1")
    await asyncio.to_thread(psutil.wait_procs, started, 1)
    assert not set(running_code()) - before


@needs_sandbox
async def test_a_command_leaves_no_process_and_no_full_tmp_behind(tools):
    call = tools(sandbox="auto")
    runs = call.task.toolbox.tools["shell"].runs
    runs.limits = replace(runs.limits, disk_bytes=2**22)
    filling = "setsid sleep 7919 & for n in 1 2 3; do head -c 3M /dev/zero >/tmp/$n; done"
    assert "more than 4 MB" in (await call("shell", filling)).result
    assert (await call("shell", "setsid sleep 7919 & find /tmp -maxdepth 1 -type f | wc -l")).result == "0"
    left = [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", "7919"]]
    assert not (await asyncio.to_thread(psutil.wait_procs, left, 2))[1]


def test_with_no_bubblewrap_the_run_refuses_and_names_the_choices(tmp_path):
    flags = ["--demo", "--method", "baseline", "--engine", "openai", "--base_url", "http://127.0.0.1:1"]
    line = refusal(run("parallel-synthesis-gaia", *flags, cwd=tmp_path, env={"PATH": str(tmp_path)}))
    assert all(word in line for word in ("install bubblewrap", "--python_sandbox none", "--disable_python_interpreter"))
