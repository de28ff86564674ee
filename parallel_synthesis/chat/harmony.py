"""Messages on channels, where a call is one with a recipient: gpt-oss."""

import re

from parallel_synthesis.chat.family import Family, Form, Found, Tools
from parallel_synthesis.chat.values import CODE_TOOL, named_call, read_json
from parallel_synthesis.transcript.messages import Call, Reasoning, Text

_END = "<|end|>"
# The recipient stands before the channel or behind it.
_HEADER = re.compile(
    r"(?:<\|start\|>assistant)?(?: ?to=[^\s<]{1,200}+ ?)?<\|channel\|>(?P<channel>\w{1,20}+)"
    r"(?:[^<\n]|<\|constrain\|>|<\|channel\|>){0,300}+<\|message\|>"
)
_RECIPIENT = re.compile(r"to=(?:functions\.)?([^\s<]+)")
_BODY = re.compile(r"(.*?)(?:<\|(?:end|call|return)\|>|\Z)", re.DOTALL)


def _read_message(header: re.Match[str], tools: Tools) -> Found:
    recipient = _RECIPIENT.search(header[0])
    if recipient and recipient[1] != "python":
        arguments, end = read_json(header.string, header.end())
        return [named_call(recipient[1], arguments)], end
    body = _BODY.match(header.string, header.end())
    assert body  # it matches any text
    if recipient:  # the interpreter that the model was trained with takes plain code
        return [Call(CODE_TOOL, {"code": body[1]})], body.end()
    if header["channel"] == "analysis":
        return [Reasoning(body[1])], body.end()
    return [Text(body[1])], body.end()


FAMILY = Family(
    forms=(Form(_HEADER, _read_message, _END),),
    markers=r"<\|(?:start|end|channel|message|constrain|call|return)\|>",
    result_openings=("<|call|>",),
)
