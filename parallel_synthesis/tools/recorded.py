"""Tools for a replay, which answer from what the source run recorded."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ValidationError

from parallel_synthesis.errors import ToolError
from parallel_synthesis.tools.base import AnyArguments, Caller, Output, Tool, schema_of
from parallel_synthesis.tools.browser.tool import Browser, BrowserArguments
from parallel_synthesis.tools.search import Search
from parallel_synthesis.tools.toolbox import Toolbox, validated
from parallel_synthesis.tools.visit import Visit
from parallel_synthesis.transcript.messages import ToolSchema, as_json
from parallel_synthesis.transcript.records import ToolCallRecord

_LISTED = 10


@dataclass(frozen=True)
class _Recording:
    arguments: BaseModel
    call: ToolCallRecord


class Recorded:
    """Looks like the tool to the model, so the prompt is the same as in the source run."""

    def __init__(self, tool: Tool, calls: Sequence[ToolCallRecord], *, live: bool) -> None:
        self.name, self.description, self.arguments = tool.name, tool.description, tool.arguments
        self._live_tool = tool if live else None
        self._items_field = next(iter(tool.arguments.model_fields))
        self._recordings: list[_Recording] = []
        # Latest first, so that a synthesizer meets what the source's synthesizer met.
        for call in reversed([call for call in calls if call.name == tool.name]):
            if live and call.saved_files:  # the file is not in the recording
                continue
            with suppress(ValidationError):
                self._recordings.append(_Recording(tool.arguments.model_validate(call.arguments), call))

    async def run(self, arguments: Any, caller: Caller) -> Output:
        for recording in self._recordings:
            same = recording.arguments.model_dump(exclude_unset=True) == arguments.model_dump(exclude_unset=True)
            if same and (recording.call.ok or not self._live_tool):
                return _replayed(recording.call)
        parts = {}
        for item in self._items(arguments):
            output = await self._one(item, arguments, caller)
            parts[output.text] = output
        return Output.join(list(parts.values()))

    async def _one(self, item: str, arguments: Any, caller: Caller) -> Output:
        """Any call that got this query, URL or file serves, whatever its goal or company."""
        succeeded = [recording for recording in self._recordings if recording.call.ok]
        for recording in succeeded:
            if self._options(recording.arguments) == self._options(arguments) and self._key(item) in map(
                self._key, self._items(recording.arguments)
            ):
                return _replayed(recording.call)
        if self._live_tool:
            return await self._live_tool.run(arguments.model_copy(update={self._items_field: [item]}), caller)
        known = list(dict.fromkeys(item for recording in succeeded for item in self._items(recording.arguments)))
        listed = "; ".join(known[:_LISTED]) or "nothing"
        return Output(f"Error: {item}: not recorded, and this replay has only recordings: {listed}", ok=False)

    def _items(self, arguments: BaseModel) -> list[str]:
        return getattr(arguments, self._items_field)

    def _options(self, arguments: BaseModel) -> dict[str, Any]:
        """What changes the result for one and the same item, such as a page or a date."""
        return arguments.model_dump(exclude={self._items_field, "goal"})

    def _key(self, item: str) -> str:
        if self.name == "parse_file":
            return item.rpartition("/")[2]  # the paper's code used whole paths
        return " ".join(item.casefold().split()) if self.name == "search" else item


class RecordedExactly:
    """For an added tool, of which we know too little to let another call serve."""

    arguments: type[BaseModel] = AnyArguments

    def __init__(self, schema: ToolSchema, calls: Sequence[ToolCallRecord] = (), live_tool: Tool | None = None) -> None:
        self.name, self.description, self.parameters = schema["name"], schema["description"], schema["parameters"]
        self._calls = [call for call in reversed(calls) if call.name == self.name]
        self._live_tool = None if isinstance(live_tool, RecordedExactly) else live_tool
        self._served: list[dict[str, Any]] = []

    async def run(self, arguments: BaseModel, caller: Caller) -> Output:
        given = arguments.model_dump()
        same = [call for call in self._calls if given == {k: v for k, v in call.arguments.items() if v is not None}]
        # A picture can only be shown to a model that the user has said takes them.
        usable = [call for call in same if (call.ok or not self._live_tool) and not call.images]
        may_have_state = given in self._served or len({call.result for call in usable}) > 1
        self._served.append(given)
        if usable and not (may_have_state and self._live_tool):
            return _replayed(usable[0])
        if self._live_tool:
            return await self._live_tool.run(validated(self._live_tool, given), caller)
        known = "; ".join(list(dict.fromkeys(as_json(c.arguments) for c in self._calls if not c.images))[:_LISTED])
        return Output(f"Error: not recorded, and this replay has only recordings: {known or 'nothing'}", ok=False)


class RecordedBrowser:
    """What an action shows depends on all since the page was opened, so a recording serves the same trail only."""

    name, description, arguments = Browser.name, Browser.description, Browser.arguments

    def __init__(self, tool: Tool, calls: Sequence[ToolCallRecord], *, live: bool) -> None:
        self._live_tool = tool if live else None
        self._recordings: dict[tuple[str, ...], ToolCallRecord] = {}
        trail: tuple[str, ...] = ()
        for call in (call for call in calls if call.name == self.name):
            with suppress(ValidationError, ToolError):
                longer = _extended(trail, validated(tool, call.arguments))
                if call.ok and not (live and call.saved_files):
                    self._recordings[longer] = call
                elif not live:
                    self._recordings.setdefault(longer, call)
                trail = longer if call.ok else trail

    async def run(self, arguments: BrowserArguments, caller: Caller) -> Output:
        walk = caller.workspace.held(caller.role, "recorded browser", _Walk)
        async with walk.turn:
            trail = _extended(walk.trail, arguments)
            if not walk.is_live and trail in self._recordings:
                output = _replayed(self._recordings[trail])
            elif self._live_tool:
                for step in () if walk.is_live else trail[:-1]:
                    await self._live_tool.run(BrowserArguments.model_validate_json(step), caller)
                output, walk.is_live = await self._live_tool.run(arguments, caller), True
            else:
                known = [each[-1] for each in self._recordings if each[:-1] in ((), walk.trail)]
                listed = "; ".join(known[:_LISTED]) or "nothing"
                output = Output(f"Error: not recorded, and this replay has only recordings: {listed}", ok=False)
            walk.trail = trail if output.ok else walk.trail
        return output


@dataclass
class _Walk:
    trail: tuple[str, ...] = ()
    is_live: bool = False
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


def _extended(trail: tuple[str, ...], step: BrowserArguments) -> tuple[str, ...]:
    begins = step.url and step.action == "open"
    return (*(() if begins else trail), step.model_dump_json(exclude_defaults=True))


def with_recordings(
    toolbox: Toolbox, calls: Sequence[ToolCallRecord], *, live_web: bool, lost_files: Collection[str]
) -> Toolbox:
    """Local documents give the same results each time, so searches of them need no recording."""
    live = {name: live_web for name, tool in toolbox.tools.items() if isinstance(tool, Search | Visit)}
    live |= {"parse_file": False} if lost_files and "parse_file" in toolbox.tools else {}
    tools: list[Tool] = [Recorded(toolbox.tools[name], calls, live=live[name]) for name in live]
    tools += [RecordedExactly(schema_of(toolbox.tools[name]), calls, toolbox.tools[name]) for name in toolbox.added]
    tools += [RecordedBrowser(tool, calls, live=live_web) for tool in toolbox.offered if isinstance(tool, Browser)]
    return toolbox.with_tools(tools)


def _replayed(call: ToolCallRecord) -> Output:
    lost = (
        f"[This is a recording, so {', '.join(call.saved_files)} is not in your folder.]\n" if call.saved_files else ""
    )
    counts = call.empty_results, call.leaks_blocked, call.service_failures, call.passing_failures
    return Output(lost + call.result, call.ok, ["recorded"], *counts)
