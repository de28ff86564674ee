"""Tools for a replay, which answer from what the source run recorded."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError

from parallel_synthesis.records import ToolCallRecord
from parallel_synthesis.tools.base import Caller, Output, Tool
from parallel_synthesis.tools.search import Search
from parallel_synthesis.tools.toolbox import Toolbox
from parallel_synthesis.tools.visit import Visit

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
            same_page = getattr(recording.arguments, "page", 1) == getattr(arguments, "page", 1)
            if same_page and self._key(item) in map(self._key, self._items(recording.arguments)):
                return _replayed(recording.call)
        if self._live_tool:
            return await self._live_tool.run(arguments.model_copy(update={self._items_field: [item]}), caller)
        known = list(dict.fromkeys(item for recording in succeeded for item in self._items(recording.arguments)))
        listed = "; ".join(known[:_LISTED]) or "nothing"
        return Output(f"Error: {item}: not recorded, and this replay has only recordings: {listed}", ok=False)

    def _items(self, arguments: BaseModel) -> list[str]:
        return getattr(arguments, self._items_field)

    def _key(self, item: str) -> str:
        if self.name == "parse_file":
            return item.rpartition("/")[2]  # the paper's code used whole paths
        return " ".join(item.casefold().split()) if self.name == "search" else item


def with_recordings(
    toolbox: Toolbox, calls: Sequence[ToolCallRecord], *, live_web: bool, lost_files: Collection[str]
) -> Toolbox:
    """Local documents give the same results each time, so searches of them need no recording."""
    live = {name: live_web for name, tool in toolbox.tools.items() if isinstance(tool, Search | Visit)}
    live |= {"parse_file": False} if lost_files and "parse_file" in toolbox.tools else {}
    return toolbox.with_tools([Recorded(toolbox.tools[name], calls, live=live[name]) for name in live])


def _replayed(call: ToolCallRecord) -> Output:
    return Output(call.result, call.ok, ["recorded"], call.empty_results, call.leaks_blocked, call.service_failures)
