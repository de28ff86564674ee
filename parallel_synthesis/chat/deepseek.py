"""Calls between tokens of their own (DeepSeek V3, V3.1 and R1), and as DSML elements (V3.2 and V4)."""

import re

from parallel_synthesis.chat.family import CallSyntaxError, Family, Form, Found, Tools
from parallel_synthesis.chat.values import named_call, read_elements, read_json, skip, skip_filler, whole_value

_BAR = "\N{FULLWIDTH VERTICAL LINE}"
_DSML = f"{_BAR}DSML{_BAR} ?"


def _token(words: str) -> str:
    return f"<{_BAR}{words}{_BAR}>".replace(" ", "\N{LOWER ONE EIGHTH BLOCK}")


_SEPARATOR = _token("tool sep")
# V3 writes the word "function" before the separator and the name behind it. V3.1 writes the name before it.
_CALL = re.compile(
    rf"(?:{_token('tool calls begin')}\s*+)?{_token('tool call begin')}"
    rf"(?:function{_SEPARATOR}([\w.-]{{1,200}})|([\w.-]{{1,200}}){_SEPARATOR})"
)
_INVOKE = re.compile(rf'(?:<{_DSML}\w{{0,10}}calls>\s*+)?<{_DSML}invoke name="([^"<>]{{1,200}})">')
_INVOKE_CLOSE = re.compile(rf"\s*+</{_DSML}invoke>(?:\s*+</{_DSML}\w{{0,10}}calls>)?")
_PARAMETER = re.compile(rf'<{_DSML}parameter name="([^"<>]{{1,200}})"(?: string="(true|false)")?>')
_PARAMETER_CLOSE = re.compile(rf"</{_DSML}parameter>")


def _read_call(opening: re.Match[str], tools: Tools) -> Found:
    text = opening.string
    arguments, end = read_json(text, opening.end())
    end = skip(text, skip_filler(text, end), _token("tool call end"))
    return [named_call(opening[1] or opening[2], arguments)], skip(text, end, _token("tool calls end"))


def _read_invoke(opening: re.Match[str], tools: Tools) -> Found:
    elements, end = read_elements(opening.string, opening.end(), _PARAMETER, _PARAMETER_CLOSE)
    closing = _INVOKE_CLOSE.match(opening.string, end)
    if closing is None:
        raise CallSyntaxError("the invoke element is not closed")
    arguments = {tag[1]: whole_value(value) if tag[2] == "false" else value for tag, value in elements}
    return [named_call(opening[1], arguments)], closing.end()


FAMILY = Family(
    forms=(Form(_CALL, _read_call, _token("tool call end")), Form(_INVOKE, _read_invoke, "invoke>")),
    markers=rf"{_BAR}DSML{_BAR}|</?tool_result>",
    result_openings=(_token("tool outputs begin"), _token("tool output begin"), "<tool_result>"),
)
