"""Runs a solution with its tests in the sandbox, and tells a failing program from a failing machine."""

import asyncio
import json
import signal
import uuid
from collections.abc import Sequence
from pathlib import Path

from parallel_synthesis.errors import ScoringError
from parallel_synthesis.sandbox.child import Ended, Limits, run_child, thread_limits
from parallel_synthesis.sandbox.isolation import INTERPRETER, Sandbox, library_folders
from parallel_synthesis.system.concurrency import usable_cores
from parallel_synthesis.system.temporary import temporary_folder

# The limit is on processor time, so that a busy machine cannot fail a right program. The clock ends one that sleeps.
CPU_SEC = 30
_LIMITS = Limits(seconds=4 * CPU_SEC, output_bytes=2000)
_RUNNER = Path(__file__).with_name("code_runner.py").read_text()
_ENVIRONMENT = {"LANG": "C.UTF-8", "PYTHONHASHSEED": "0"} | thread_limits(1)
_NOTE_CHARS = 300


class CodeTester:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._cores = asyncio.Semaphore(usable_cores())

    async def failure_of(self, sources: Sequence[str]) -> str | None:
        """None if the sources, run one after the other in one namespace, all reached their end."""
        # An exit status proves nothing, since the program can exit with any. It cannot guess this word.
        started, passed = uuid.uuid4().hex, uuid.uuid4().hex
        job = {
            "sources": sources,
            "started": started,
            "passed": passed,
            "libraries": library_folders(),
            "cpu_sec": CPU_SEC,
            "memory_bytes": _LIMITS.memory_bytes,
        }
        try:
            ended = await self._run(json.dumps(job).encode())
        except OSError as error:
            raise ScoringError(f"The tests could not be started: {error.strerror}.") from error
        before, has_started, output = ended.output.decode(errors="replace").partition(started)
        if not has_started:
            raise ScoringError(f"The tests could not be started: {before[-_NOTE_CHARS:]}")
        if passed in output:
            return None
        if ended.stopped_for:
            return f"It {ended.stopped_for}."
        if ended.exit_code in (-signal.SIGXCPU, 128 + signal.SIGXCPU):
            return f"It used more than {CPU_SEC} s of processor time."
        return output.strip()[:_NOTE_CHARS] or "It exited before the tests had finished."

    async def _run(self, job: bytes) -> Ended:
        async with self._cores:
            with temporary_folder() as scratch, temporary_folder() as temporary:
                folders = Path(scratch), Path(temporary)
                command = [*self._sandbox.enclose(*folders, []), str(INTERPRETER), "-S", "-B", "-P", "-c", _RUNNER]
                return await run_child(command, _LIMITS, stdin=job, env=_ENVIRONMENT, cwd=folders[0], writes_to=folders)
