"""A run's tools, and the dispatch of one call. Whatever goes wrong becomes an observation."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from parallel_synthesis.errors import ToolError, describe
from parallel_synthesis.records import ToolCallRecord
from parallel_synthesis.tools.base import Caller, CallTool, Output, Tool, schema_of
from parallel_synthesis.tools.cache import ToolCache
from parallel_synthesis.tools.parse_file import ParseFile
from parallel_synthesis.tools.python import PythonInterpreter
from parallel_synthesis.tools.reading import FileReader
from parallel_synthesis.tools.sandbox import choose_sandbox
from parallel_synthesis.tools.search import Search
from parallel_synthesis.tools.settings import Environment, ToolSettings
from parallel_synthesis.tools.visit import Visit
from parallel_synthesis.tools.web.addresses import Resolver, resolve
from parallel_synthesis.tools.web.leaks import LeakGuard
from parallel_synthesis.tools.web.transport import Pacer
from parallel_synthesis.tools.workspace import Workspace


class Toolbox:
    def __init__(self, tools: Sequence[Tool], environment: Environment, sandbox: str = "disabled") -> None:
        self.tools = {tool.name: tool for tool in tools}
        self.schemas = [schema_of(tool) for tool in tools]
        self.environment = environment
        self.sandbox = sandbox

    @classmethod
    def standard(cls, settings: ToolSettings, environment: Environment, resolver: Resolver = resolve) -> "Toolbox":
        sandbox = None if settings.disable_python_interpreter else choose_sandbox(settings.python_sandbox)
        cache, reader = ToolCache(settings.tool_cache), FileReader(environment)
        tools: list[Tool] = []
        if not settings.disable_web:
            tools += [Search(environment, cache), Visit(environment, cache, reader, resolver)]
        tools.append(ParseFile(environment, cache, reader, has_python=sandbox is not None))
        if sandbox is None:
            return cls(tools, environment)
        return cls([*tools, PythonInterpreter(environment, sandbox)], environment, sandbox.name)

    def pace_searches(self, make_pacer: Callable[[str, float], Pacer]) -> None:
        """With pacers that others share. `make_pacer` takes a service's name and its interval."""
        if isinstance(search := self.tools.get(Search.name), Search):
            for service in (search.serper, search.ddgs):
                if service:
                    service.pacer = make_pacer(type(service).__name__, service.pacer.interval_sec)

    @contextmanager
    def for_task(
        self, attachments: Sequence[Path] = (), leaks: LeakGuard | None = None, scratch_root: Path | None = None
    ) -> Iterator["TaskTools"]:
        with closing(Workspace(attachments, scratch_root)) as workspace:
            yield TaskTools(self, workspace, leaks or LeakGuard())


@dataclass(frozen=True)
class TaskTools:
    toolbox: Toolbox
    workspace: Workspace
    leaks: LeakGuard

    @property
    def schemas(self) -> list[dict[str, Any]]:
        return self.toolbox.schemas

    def for_agent(self, role: str) -> CallTool:
        return partial(self._call, Caller(self.workspace, role, self.leaks))

    async def _call(self, caller: Caller, name: str, arguments: dict[str, Any] | str) -> ToolCallRecord:
        began = time.perf_counter()
        tools = self.toolbox.tools
        tool = tools.get(name) or next((tools[known] for known in tools if known.lower() == name.lower()), None)
        if isinstance(arguments, str):
            arguments = {next(iter(_argument_names(tool)), "input") if tool else "input": arguments}
        try:
            if tool is None:
                raise ToolError(f"There is no tool {name}. The tools are: {', '.join(tools)}.")
            output = await tool.run(_validated(tool, arguments), caller)
        except Exception as error:  # a tool's own fault must not end the agent either
            output = Output(f"Error: {describe(error)}", ok=False)
        return ToolCallRecord(
            name=tool.name if tool else name,
            arguments=arguments,
            result=self.toolbox.environment.hide_keys(output.text).encode("utf-8", "replace").decode(),
            ok=output.ok,
            seconds=time.perf_counter() - began,
            backends=output.backends,
            empty_results=output.empty_results,
            leaks_blocked=output.leaks_blocked,
            service_failures=output.service_failures,
        )


def _argument_names(tool: Tool) -> list[str]:
    return [about.alias or name for name, about in tool.arguments.model_fields.items()]


def _validated(tool: Tool, arguments: dict[str, Any]) -> Any:
    try:
        return tool.arguments.model_validate({name: value for name, value in arguments.items() if value is not None})
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:3])
        raise ToolError(f"{faults}. {tool.name} takes: {', '.join(_argument_names(tool))}.") from None
