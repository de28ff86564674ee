"""What an API is."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]
NATIVE = "native_reply"
"""In a chat message: the reply as its API gave it, which that API wants back unchanged."""


@dataclass(frozen=True)
class Api:
    path: str
    lacks: tuple[str, ...] = ()
    """Fields of a chat request that it has no place for."""
    names: Mapping[str, str] = field(default_factory=dict)
    """What its refusals call those that it has under other names, as patterns."""

    def request(self, body: Json) -> Json:
        return body | {"messages": [{k: v for k, v in turn.items() if k != NATIVE} for turn in body["messages"]]}

    def is_its_reply(self, response: Any) -> bool:
        return True

    def reply(self, response: Any) -> Any:
        """As a chat completion. Raises LookupError, TypeError or AttributeError for anything but its own reply."""
        return response


def text_of(content: str | list[Json] | None) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


def wants_no_thinking(body: Json) -> bool:
    return body.pop("chat_template_kwargs", {}).get("enable_thinking") is False


def completion(text: str, reasoning: str, calls: list[Json], finish: str, native: list[Json], usage: Json) -> Json:
    """`calls` have an `id`, a `name` and `arguments`."""
    entries = [{"id": call.pop("id"), "type": "function", "function": call} for call in calls]
    message = {"role": "assistant", "content": text, "thoughts": reasoning, "tool_calls": entries, NATIVE: native}
    return {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}
