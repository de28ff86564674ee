"""Anthropic's Messages API. Its OpenAI-compatible layer has no prompt caching, and ignores much that it is sent."""

from itertools import groupby
from typing import Any

from parallel_synthesis.engines.server.apis.base import NATIVE, Api, Json, completion, text_of, wants_no_thinking
from parallel_synthesis.transcript.messages import Call, as_json

_FINISHES = {
    "end_turn": "stop", "stop_sequence": "stop", "tool_use": "tool_calls", "refusal": "content_filter",
    "max_tokens": "length", "model_context_window_exceeded": "length",
}  # fmt: skip
_INSTRUCTING = "system", "developer"


class _Messages(Api):
    def request(self, body: Json) -> Json:
        rest = dict(body)
        turns = rest.pop("messages")
        by_side = groupby((turn for turn in turns if turn["role"] not in _INSTRUCTING), _side)
        own: Json = {
            "messages": [{"role": side, "content": [b for t in own for b in _blocks(t)]} for side, own in by_side],
            "max_tokens": rest.pop("max_completion_tokens", None) or rest.pop("max_tokens", None),
        }
        if system := "\n\n".join(text_of(turn["content"]) for turn in turns if turn["role"] in _INSTRUCTING):
            own["system"] = system
        if tools := rest.pop("tools", None):
            own["tools"] = [_tool(tool["function"]) for tool in tools]
        if isinstance(rest.get("tool_choice"), str):
            own["tool_choice"] = {"type": rest.pop("tool_choice").replace("required", "any")}
        if effort := rest.pop("reasoning_effort", None):
            own |= {
                "thinking": {"type": "adaptive"},
                "output_config": {"effort": effort} | rest.pop("output_config", {}),
            }
        if wants_no_thinking(rest):
            own["thinking"] = {"type": "disabled"}
        return own | rest

    def is_its_reply(self, response: Any) -> bool:
        return isinstance(response, dict) and isinstance(response.get("content"), list)

    def reply(self, response: Any) -> Json:
        blocks, usage, reason = response["content"], response.get("usage") or {}, response.get("stop_reason")
        cached, written = (usage.get(f"cache_{kind}_input_tokens") or 0 for kind in ("read", "creation"))
        calls = [block for block in blocks if block["type"] == "tool_use"]
        # A call that was cut off comes as one with too few arguments.
        whole = calls[:-1] if reason == "max_tokens" and blocks and blocks[-1]["type"] == "tool_use" else calls
        return completion(
            text_of(blocks),
            "".join(block.get("thinking", "") for block in blocks),
            [
                {"id": each["id"], "name": each["name"], "arguments": as_json(each["input"]) if each in whole else "{"}
                for each in calls
            ],
            _FINISHES.get(reason, reason),
            blocks,
            {
                "prompt_tokens": (usage.get("input_tokens") or 0) + cached + written,
                "completion_tokens": usage.get("output_tokens"),
                "reasoning_tokens": (usage.get("output_tokens_details") or {}).get("thinking_tokens"),
                "prompt_tokens_details": {"cached_tokens": cached, "cache_write_tokens": written},
            },
        )


def _side(turn: Json) -> str:
    return "assistant" if turn["role"] == "assistant" else "user"


def _tool(function: Json) -> Json:
    schema = {"type": "object"} | (function.get("parameters") or {})
    return {"name": function["name"], "description": function.get("description", ""), "input_schema": schema}


def _blocks(turn: Json) -> list[Json]:
    calls, content = list(map(Call.read, turn.get("tool_calls") or ())), turn.get("content") or ""
    native = [block for block in turn.get(NATIVE) or () if block["type"] != "text" or block["text"].strip()]
    says_something = any(block["type"] in ("text", "tool_use") for block in native)
    if says_something and [each["id"] for each in native if each["type"] == "tool_use"] == [call.id for call in calls]:
        return native
    if turn["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": turn["tool_call_id"], "content": text_of(content)}]
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    said = [_part(part) for part in parts if part["type"] != "text" or part["text"].strip()]
    return said + [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in calls]


def _part(part: Json) -> Json:
    if part["type"] != "image_url":
        return part
    media_type, _, data = part["image_url"]["url"].removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


MESSAGES = _Messages(
    "/messages",
    lacks=("seed",),
    names={"reasoning_effort": "effort|adaptive", "chat_template_kwargs": r"thinking\.type|disabled"},
)
