"""OpenAI's Responses API, the only one in which its newest models both reason and call tools."""

from collections.abc import Iterator
from typing import Any

from parallel_synthesis.engines.server.apis.base import NATIVE, Api, Json, completion, text_of, wants_no_thinking

_FINISHES = {None: "stop", "max_output_tokens": "length", "content_filter": "content_filter"}
_LEAST_OUTPUT_TOKENS = 16


class _Responses(Api):
    def request(self, body: Json) -> Json:
        """The server stores nothing, so its reasoning comes to us sealed, and goes back so."""
        rest = dict(body)
        own: Json = {"input": [item for turn in rest.pop("messages") for item in _items(turn)], "store": False}
        own["include"] = ["reasoning.encrypted_content"]
        if longest := max(rest.pop("max_tokens", 0), rest.pop("max_completion_tokens", 0)):
            own["max_output_tokens"] = max(longest, _LEAST_OUTPUT_TOKENS)
        if tools := rest.pop("tools", None):  # strict, which is the default here, would make every argument required
            own["tools"] = [{"type": "function", "strict": False, **tool["function"]} for tool in tools]
        if effort := rest.pop("reasoning_effort", None) or ("none" if wants_no_thinking(rest) else None):
            own["reasoning"] = {"effort": effort} | rest.pop("reasoning", {})
        return own | rest

    def is_its_reply(self, response: Any) -> bool:
        return isinstance(response, dict) and isinstance(response.get("output"), list)

    def reply(self, response: Any) -> Json:
        output, usage = response["output"], response.get("usage") or {}
        parts = [part for item in output if item["type"] == "message" for part in item["content"]]
        thoughts = [
            part for item in output if item["type"] == "reasoning" for part in item.get("content") or item["summary"]
        ]
        reason = (response.get("incomplete_details") or {}).get("reason")
        return completion(
            "".join(part.get("text") or part.get("refusal") or "" for part in parts),
            text_of(thoughts),
            [{"id": each["call_id"], "name": each["name"], "arguments": each["arguments"]} for each in _calls(output)],
            _FINISHES.get(reason, str(reason)),
            output,
            {
                "prompt_tokens": usage.get("input_tokens"),
                "completion_tokens": usage.get("output_tokens"),
                "prompt_tokens_details": usage.get("input_tokens_details"),
                "completion_tokens_details": usage.get("output_tokens_details"),
            },
        )


def _calls(items: list[Json]) -> list[Json]:
    return [item for item in items if item["type"] == "function_call"]


def _items(turn: Json) -> Iterator[Json]:
    calls, native = turn.get("tool_calls") or [], turn.get(NATIVE) or []
    # Reasoning is refused without the item that it led to.
    is_whole = native and native[-1]["type"] != "reasoning"
    if is_whole and [each["call_id"] for each in _calls(native)] == [call["id"] for call in calls]:
        yield from native
    elif turn["role"] == "tool":
        yield {"type": "function_call_output", "call_id": turn["tool_call_id"], "output": text_of(turn["content"])}
    else:
        if content := turn.get("content"):
            is_plain = isinstance(content, str) or turn["role"] == "assistant"
            yield {"role": turn["role"], "content": text_of(content) if is_plain else list(map(_part, content))}
        yield from ({"type": "function_call", "call_id": call["id"], **call["function"]} for call in calls)


def _part(part: Json) -> Json:
    if part["type"] == "image_url":
        return {"type": "input_image", "image_url": part["image_url"]["url"], "detail": "auto"}
    return {"type": "input_text", "text": part["text"]}


RESPONSES = _Responses(
    "/responses",
    lacks=("seed",),
    names={"reasoning_effort": r"reasoning\.effort", "chat_template_kwargs": r"reasoning\.effort"},
)
