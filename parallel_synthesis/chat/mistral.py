"""A calls token, the name, an arguments token and JSON: Mistral. Its older models write a JSON list instead."""

import re

from parallel_synthesis.chat.family import CallSyntaxError, Family, Form, Found, Thought, Tools
from parallel_synthesis.chat.values import named_call, read_json, to_call

_CALL = re.compile(r"\[TOOL_CALLS\]\s*+(?:([\w.-]{1,200}+)\s*+(?:\[CALL_ID\]\w{1,64}+)?(?:\[ARGS\])?)?")


def _read_calls(opening: re.Match[str], tools: Tools) -> Found:
    value, end = read_json(opening.string, opening.end())
    if opening[1]:
        return [named_call(opening[1], value)], end
    if not value:
        raise CallSyntaxError('a call needs a "name"')
    return [to_call(entry) for entry in (value if isinstance(value, list) else [value])], end


FAMILY = Family(
    forms=(Form(_CALL, _read_calls),),
    markers=r"\[/?(?:INST|SYSTEM_PROMPT|MODEL_SETTINGS|THINK|ARGS|CALL_ID|AVAILABLE_TOOLS|TOOL_(?:CALLS|RESULTS|CONTENT))\]",
    thought=Thought("[THINK]", "[/THINK]"),
    result_openings=("[TOOL_RESULTS]",),
)
