"""JSON with no tags, perhaps behind a Python token: Llama 3.x, and any model that forgets its tags."""

import re

from parallel_synthesis.chat.family import CallSyntaxError, Family, Form, Found, Tools
from parallel_synthesis.chat.values import CODE_TOOL, read_json_calls, skip_filler
from parallel_synthesis.transcript.messages import Call

_NAME_FIRST = re.compile(r"""\[?\s*+\{\s*+["']name["']\s*+:\s*+["']([^"']{1,200})["']\s*+,""")


def read_bare_calls(text: str, tools: Tools) -> list[Call]:
    """The calls of a reply that is nothing but JSON, fenced or not.

    An answer may be JSON with a "name" too, so only calls to tools on offer count.
    """
    try:
        calls, end = read_json_calls(text, 0)
    except CallSyntaxError:
        if (begun := _NAME_FIRST.match(text, skip_filler(text, 0))) and begun[1] in tools:
            raise
        return []
    known = {name.lower() for name in tools}
    return calls if skip_filler(text, end) == len(text) and all(call.name.lower() in known for call in calls) else []


def _read_after_token(opening: re.Match[str], tools: Tools) -> Found:
    """What is no JSON there is code for the interpreter."""
    text = opening.string
    calls, end = read_json_calls(text, opening.end())
    return (calls, end) if calls else ([Call(CODE_TOOL, {"code": text[end:].strip()})], len(text))


FAMILY = Family(forms=(Form(re.compile(r"<\|python_tag\|>"), _read_after_token),), markers=r"<\|python_tag\|>")
