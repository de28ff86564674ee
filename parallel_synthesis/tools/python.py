"""The PythonInterpreter tool."""

import asyncio
import textwrap
from dataclasses import dataclass, field
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path

from pydantic import Field

from parallel_synthesis.sandbox.child import Ended, Limits
from parallel_synthesis.sandbox.idle_interpreters import IdleInterpreters
from parallel_synthesis.sandbox.interpreter import Interpreter
from parallel_synthesis.sandbox.isolation import Sandbox, library_folders
from parallel_synthesis.spec.tools import Environment
from parallel_synthesis.system.concurrency import usable_cores
from parallel_synthesis.tools.base import Arguments, Caller, Output

_OUTPUT_BYTES = 20_000
_LIBRARIES = ("pandas", "numpy", "scipy", "sympy", "networkx", "PIL", "matplotlib", "openpyxl")
_AFRESH = "[Python has started afresh: earlier variables and imports are gone. Files are kept.]"


class PythonArguments(Arguments):
    code: str = Field(min_length=1)


@dataclass
class _Session:
    """What one agent has of the tool."""

    has_variables: bool
    """The model believes so. They are lost if the interpreter is not alive."""
    interpreter: Interpreter | None = None
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Calls of one reply run in the order in which they were written."""


class PythonInterpreter:
    name = "PythonInterpreter"
    arguments = PythonArguments

    def __init__(self, environment: Environment, sandbox: Sandbox) -> None:
        present = ", ".join(name for name in _LIBRARIES if PathFinder.find_spec(name, library_folders()))
        self.description = (
            "Run Python code beside the attached and downloaded files, offline, and return what it prints. "
            f"Variables and imports are kept between calls. Libraries: {present or 'only the standard ones'}."
        )
        self.limits = Limits(environment.tool_py_timeout, _OUTPUT_BYTES)
        self._sandbox = sandbox
        self._cores = asyncio.Semaphore(usable_cores())
        self._sessions: dict[tuple[Path, str], _Session] = {}
        self._idle = IdleInterpreters(environment.tool_py_max_idle, environment.tool_py_max_idle_mb)

    async def run(self, arguments: PythonArguments, caller: Caller) -> Output:
        key = caller.workspace.root, caller.role
        if key not in self._sessions:
            self._sessions[key] = _Session(self.name in caller.used_before_resume)
            caller.workspace.on_release(caller.role, partial(self._release, key))
        session = self._sessions[key]
        # The time limit begins only once the call has a core, so that other calls cannot use it up.
        async with session.turn, self._cores:
            return await self._run(textwrap.dedent(arguments.code), session, caller)

    async def _run(self, code: str, session: _Session, caller: Caller) -> Output:
        interpreter, had_lost_variables = session.interpreter, False
        gave_way = bool(interpreter and interpreter.gave_way)
        if not (interpreter and interpreter.is_alive):
            had_lost_variables = session.has_variables
            interpreter = session.interpreter = Interpreter(self._sandbox, self.limits, caller.workspace, caller.role)
        self._idle.remove(interpreter)
        session.has_variables = True
        ended = await interpreter.run(code)
        text = _shown(ended)
        if interpreter.is_alive:
            self._idle.add(interpreter)
        else:
            text, session.has_variables = f"{text}\n{_AFRESH}", False
        ok = not ended.exit_code and not ended.stopped_for
        return Output(f"{_AFRESH}\n{text}" if had_lost_variables else text, ok, service_failures=int(gave_way))

    def _release(self, key: tuple[Path, str]) -> None:
        if interpreter := self._sessions.pop(key).interpreter:
            self._idle.remove(interpreter)
            interpreter.close()


def _shown(ended: Ended) -> str:
    text = ended.output.decode(errors="replace").rstrip()
    if ended.stopped_for:
        text += f"\nError: the code {ended.stopped_for}, and was stopped."
    elif ended.exit_code and (ended.exit_code != 1 or not text):
        text += f"\nError: the code ended with status {ended.exit_code}."
    return text.lstrip("\n") or "The code printed nothing. Use print() to see a value."
