"""Tools beside each other. What a call is allowed must not depend on how busy the others are."""

import asyncio
import itertools
import os
from contextlib import suppress

import psutil
import pytest

from parallel_synthesis.sandbox.child import Limits, run_child
from parallel_synthesis.system.concurrency import usable_cores

SHARED_ARRAY = """
import multiprocessing, time
array = b"x" * (480 * 2**20)
def work(_):
    time.sleep(1)
    return len(array)
with multiprocessing.get_context("fork").Pool(8) as pool:
    print(len(pool.map(work, range(8))))
"""


@pytest.mark.slow
async def test_calls_run_one_to_a_core_and_their_wait_is_not_counted(tools):
    call = tools(tool_py_timeout=2)
    code = "import time; began = time.monotonic(); time.sleep(0.3); print(began, time.monotonic())"
    records = await asyncio.gather(*(call("PythonInterpreter", code) for _ in range(8 * usable_cores())))
    assert all(record.ok for record in records)
    edges = [
        (float(time), step) for record in records for time, step in zip(record.result.split(), (1, -1), strict=True)
    ]
    assert max(itertools.accumulate(step for _, step in sorted(edges))) <= usable_cores()


@pytest.mark.parametrize("sandbox", ["none", "auto"])
@pytest.mark.slow
async def test_pages_that_processes_share_count_once(tools, sandbox):
    assert (await tools(sandbox=sandbox)("PythonInterpreter", SHARED_ARRAY)).result == "8"


async def test_ocr_gets_one_thread(tools, tmp_path, monkeypatch):
    from PIL import Image

    program = tmp_path / "tesseract"
    program.write_text(
        f'#!/bin/sh\necho "$OMP_THREAD_LIMIT" >>{tmp_path}/threads\nPATH="{os.environ["PATH"]}" exec tesseract "$@"\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("OMP_THREAD_LIMIT", "64")
    Image.new("RGB", (200, 200), "white").save(tmp_path / "a.png")
    await tools(tmp_path / "a.png")("parse_file", "a.png")
    assert set((tmp_path / "threads").read_text().split()) == {"1"}


async def test_a_child_that_is_cancelled_at_any_moment_of_its_start_is_gone():
    for steps in range(12):
        running = asyncio.create_task(run_child(["sleep", "987"], Limits(60, 100)))
        for _ in range(steps):
            await asyncio.sleep(0)
        running.cancel()
        _, stuck = await asyncio.wait([running], timeout=30)
        assert not stuck
    children = [child for child in psutil.Process().children() if _is_sleep(child)]
    assert not (await asyncio.to_thread(psutil.wait_procs, children, 30))[1]


def _is_sleep(process):
    with suppress(psutil.NoSuchProcess):
        return process.name() == "sleep"
