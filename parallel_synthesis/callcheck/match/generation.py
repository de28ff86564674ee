"""Asking a model for a row's reply. A server gets the tools through its API, a local model in its prompt."""

from collections.abc import Sequence
from typing import Any

from parallel_synthesis.callcheck.asking import ask, render, with_system
from parallel_synthesis.chat.reader import read_tags
from parallel_synthesis.chat.tags import write_calls, write_results
from parallel_synthesis.engines.protocol import Engine, Sampling
from parallel_synthesis.engines.server import ServerEngine
from parallel_synthesis.errors import GenerationError
from parallel_synthesis.transcript.messages import Call, Message, as_function, as_json

Json = dict[str, Any]
_JSON_TYPES = {
    "str": "string", "int": "integer", "float": "number", "bool": "boolean", "list": "array", "dict": "object",
}  # fmt: skip


async def with_new_reply(
    engine: Engine, messages: Sequence[Json], tools: Sequence[Json], sampling: Sampling
) -> list[Json]:
    """The replies that the row ends with are left out, since they would give the answer away."""
    history, tools = list(messages), list(map(_with_json_schema, tools))
    while history and history[-1].get("role") == "assistant":
        history.pop()
    if not history:
        raise ValueError("no message asks anything")
    if isinstance(engine, ServerEngine):
        completion = await engine.chat(history, sampling, tools)
        try:
            said = completion["choices"][0]["message"]
            return [
                *history,
                {"role": "assistant", "content": said.get("content"), "tool_calls": said.get("tool_calls")},
            ]
        except (LookupError, TypeError, AttributeError) as error:
            raise GenerationError(
                f"The server's reply is no chat completion: {engine.client.hide_key(completion)}"
            ) from error
    prompt = with_system(render("calls", tools=as_json(tools)), list(map(_as_text, history)))
    text = (await ask(engine, prompt, sampling)).text
    calls = [call.nested() for call in read_tags(text).calls]
    return [*history, {"role": "assistant", "content": text, "tool_calls": calls or None}]


def _as_text(message: Json) -> Message:
    content = str(message.get("content") or "")
    if message.get("role") == "tool":
        return Message(role="user", content=write_results([content]))
    return Message(role=message["role"], content=content + write_calls(map(Call.read, message.get("tool_calls") or ())))


def _with_json_schema(tool: Json) -> Json:
    """The example's rows map each parameter's name to a Python type, which servers refuse."""
    function = tool.get("function", tool)
    parameters = function.get("parameters") or {}
    if all(isinstance(about, dict) and isinstance(about.get("type"), str) for about in parameters.values()):
        properties = {}
        for name, about in parameters.items():
            kind = next(
                (json for python, json in _JSON_TYPES.items() if about["type"].lower().startswith(python)), None
            )
            properties[name] = {"description": about.get("description", "")} | ({"type": kind} if kind else {})
        parameters = {"type": "object", "properties": properties}
    return as_function(function | {"parameters": parameters})
