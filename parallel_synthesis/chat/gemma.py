"""Calls with bare keys and a token for quotes: Gemma 4."""

import json
import re

from parallel_synthesis.chat.family import CallSyntaxError, Family, Form, Found, Thought, Tools
from parallel_synthesis.chat.values import named_call, read_json

_CALL = re.compile(r"<\|tool_call>\s*+(?:call:([^\s{<]{1,200}+))?")
_CALL_CLOSE = "<tool_call|>"
_ARGUMENTS = re.compile(r"""((?:<\|"\|>.*?<\|"\|>|[^<])*+)<tool_call\|>""", re.DOTALL)
_STRING_OR_KEY = re.compile(r"""<\|"\|>(.*?)<\|"\|>|"(?:[^"\\]|\\.)*+"?|(?<=[{,])\s*+([\w.-]++)(?=\s*+:)""", re.DOTALL)


def _read_call(opening: re.Match[str], tools: Tools) -> Found:
    written = _ARGUMENTS.match(opening.string, opening.end())
    if not opening[1] or not written:
        raise CallSyntaxError("the call has no name, or is not closed")
    source = _STRING_OR_KEY.sub(
        lambda word: json.dumps(word[word.lastindex]) if word.lastindex else word[0], written[1]
    )
    return [named_call(opening[1], read_json(source, 0)[0])], written.end()


FAMILY = Family(
    forms=(Form(_CALL, _read_call, _CALL_CLOSE),),
    markers=r"<\|\w{1,30}>|<\w{1,30}\|>|</?(?:bos|eos|start_of_turn|end_of_turn)>",
    thought=Thought("<|channel>thought", "<channel|>"),
    result_openings=("<|tool_response>",),
)
