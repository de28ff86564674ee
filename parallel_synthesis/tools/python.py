"""The PythonInterpreter tool."""

import asyncio
import tempfile
import textwrap
from pathlib import Path

from pydantic import Field

from parallel_synthesis.concurrency import usable_cores
from parallel_synthesis.tools.base import Arguments, Caller, Output
from parallel_synthesis.tools.child import Limits, run_child, thread_limits
from parallel_synthesis.tools.sandbox import INTERPRETER, Sandbox, library_folders
from parallel_synthesis.tools.settings import Environment

_OUTPUT_BYTES = 20_000
_LAUNCHER = Path(__file__).with_name("launcher.py").read_text()
# All that the code sees of the environment. One thread, since the cores are shared with other agents.
_ENVIRONMENT = {"LANG": "C.UTF-8", "MPLBACKEND": "Agg"} | thread_limits(1)


class PythonArguments(Arguments):
    code: str = Field(min_length=1)


class PythonInterpreter:
    name = "PythonInterpreter"
    description = "Run Python code beside the attached files, offline, and return what it prints. No variable is kept."
    arguments = PythonArguments

    def __init__(self, environment: Environment, sandbox: Sandbox) -> None:
        self.limits = Limits(environment.tool_py_timeout, _OUTPUT_BYTES)
        self._sandbox = sandbox
        self._cores = asyncio.Semaphore(usable_cores())

    async def run(self, arguments: PythonArguments, caller: Caller) -> Output:
        # The time limit begins only once the call has a core, so that other calls cannot use it up.
        async with self._cores:
            return await self._run(arguments, caller)

    async def _run(self, arguments: PythonArguments, caller: Caller) -> Output:
        workspace, limits = caller.workspace, self.limits
        scratch = workspace.scratch(caller.role)
        with tempfile.TemporaryDirectory(dir=workspace.root, ignore_cleanup_errors=True) as temporary:
            command = self._sandbox.enclose(scratch, Path(temporary), workspace.attachments)
            command += [str(INTERPRETER), "-I", "-S", "-B", "-u", "-X", "utf8", "-c", _LAUNCHER]
            command += [str(limits.memory_bytes), str(limits.disk_bytes), *library_folders()]
            ended = await run_child(
                command,
                limits,
                stdin=textwrap.dedent(arguments.code).encode("utf-8", "replace"),
                env=_ENVIRONMENT,
                cwd=scratch,
                writes_to=[scratch, Path(temporary)],
            )
        text = ended.output.decode(errors="replace").rstrip()
        if ended.stopped_for:
            text += f"\nError: the code {ended.stopped_for}, and was stopped."
        elif ended.exit_code and (ended.exit_code != 1 or not text):
            text += f"\nError: the code ended with status {ended.exit_code}."
        ok = not ended.exit_code and not ended.stopped_for
        return Output(text.lstrip("\n") or "The code printed nothing. Use print() to see a value.", ok)
