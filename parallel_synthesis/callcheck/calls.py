"""The one record of a function call, and the shapes that files and servers give it."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from parallel_synthesis.agent.call_syntax import CALL_CLOSE, CALL_OPEN, ToolCall


@dataclass(frozen=True)
class Call:
    name: Any
    arguments: Any
    """An object. Arguments that are not JSON stay the text that they were."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """Keys beside those two in a nested call's `function`."""
    id: str | None = None
    raw_arguments: str | None = None

    @classmethod
    def read(cls, entry: Any) -> "Call":
        """From `{name, arguments}`, with or without an id, or from OpenAI's `{id, type, function}`."""
        if not isinstance(entry, Mapping):
            raise ValueError("a call must be a JSON object")
        is_nested = isinstance(entry.get("function"), Mapping)
        function = entry["function"] if is_nested else entry
        extra = {key: value for key, value in function.items() if is_nested and key not in ("name", "arguments")}
        arguments = function.get("arguments", {})
        raw = arguments if isinstance(arguments, str) else None
        call_id = entry.get("call_id") or entry.get("id")
        return cls(function.get("name"), arguments if raw is None else _parsed(raw), extra, call_id, raw)

    @classmethod
    def of(cls, call: ToolCall) -> "Call":
        return cls(call.name, call.arguments)

    @property
    def arguments_text(self) -> str:
        return as_json(self.arguments) if self.raw_arguments is None else self.raw_arguments

    def bare(self) -> dict[str, Any]:
        return {"name": self.name, "arguments": self.arguments}

    def flat(self) -> dict[str, Any]:
        return {"call_id": self.id, "name": self.name, "arguments": self.arguments_text}

    def nested(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": self.arguments_text}
        return ({"id": self.id} if self.id else {}) | {"type": "function", "function": function}

    def __str__(self) -> str:
        if not isinstance(self.arguments, dict):
            return f"{self.name}({self.arguments_text})"
        return f"{self.name}({', '.join(f'{name}={as_json(value)}' for name, value in self.arguments.items())})"


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def in_tags(calls: Iterable[Call]) -> str:
    return "\n".join(f"{CALL_OPEN}\n{as_json(call.bare())}\n{CALL_CLOSE}" for call in calls)


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments) if arguments.strip() else {}
    except (ValueError, RecursionError):
        return arguments
