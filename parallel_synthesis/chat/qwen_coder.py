"""A function element with parameter elements inside: Qwen3-Coder, Qwen3.5 and later, and Nemotron 3."""

import re

from parallel_synthesis.chat.family import Family, Form, Found, Tools
from parallel_synthesis.chat.tags import CALL_CLOSE, CALL_OPEN
from parallel_synthesis.chat.values import expect, read_elements, read_json, skip, skip_space, typed_call
from parallel_synthesis.transcript.messages import Call

# The outer tag is optional, since Qwen3-Coder is known to leave it out.
_FUNCTION = re.compile(rf"(?:{CALL_OPEN}\s*+)?<function=([^<>\n]{{1,200}})>")
_FUNCTION_CLOSE = "</function>"
_PARAMETER = re.compile(r"<parameter=([^<>\n]{1,200})>\n?")
_PARAMETER_CLOSE = re.compile(r"\n?</parameter>")


def _read_call(opening: re.Match[str], tools: Tools) -> Found:
    text, name = opening.string, opening[1]
    if text.startswith("{", skip_space(text, opening.end())):  # Llama puts JSON into the same element
        arguments, end = read_json(text, opening.end())
        call = Call(name.strip(), arguments)
    else:
        elements, end = read_elements(text, opening.end(), _PARAMETER, _PARAMETER_CLOSE)
        call = typed_call(name, {tag[1].strip(): value for tag, value in elements}, tools)
    return [call], skip(text, expect(text, end, _FUNCTION_CLOSE), CALL_CLOSE)


FAMILY = Family(
    forms=(Form(_FUNCTION, _read_call, CALL_CLOSE),),
    markers=r"<(?:function|parameter)=|</(?:function|parameter)>",
)
