"""What stands between the tool call tags, in the forms that models really write."""

import ast
import json
import re
import warnings
from dataclasses import dataclass
from typing import Any

CALL_OPEN, CALL_CLOSE = "<tool_call>", "</tool_call>"
MAX_NESTING = 64

_FILLER = re.compile(r"(?:[\s,;]|```(?:json)?)*+")
_PIECE = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[][{}<"']""", re.DOTALL)
_FENCE = re.compile(r"\A```\w*\n|\n```\Z")
_CODE_TOOL = "PythonInterpreter"


class CallSyntaxError(ValueError):
    pass


@dataclass
class ToolCall:
    name: str
    arguments: dict[str, Any] | str
    """A bare string stands for the tool's first argument."""


def read_calls(text: str, position: int) -> tuple[list[ToolCall], int]:
    """The calls of the tag whose content starts at `position`, and where that tag ends.

    A closing tag inside a string or inside code belongs to the call. A missing one is forgiven.
    """
    calls: list[ToolCall] = []
    while True:
        position = _skip_filler(text, position)
        if text.startswith(("{", "["), position):
            end = _end_of_value(text, position)
            value = parse_value(text[position:end])
            calls += map(to_call, value if isinstance(value, list) else [value])
            position = end
        elif text.startswith("<code>", position):
            end = text.find("</code>", position)
            if end < 0:
                raise CallSyntaxError("<code> is not closed")
            calls = calls or [ToolCall(_CODE_TOOL, {})]
            calls[-1].arguments = {"code": _FENCE.sub("", text[position + len("<code>") : end].strip("\r\n"))}
            position = end + len("</code>")
        elif not calls:
            raise CallSyntaxError("the tag holds no JSON object")
        else:
            return calls, position + len(CALL_CLOSE) if text.startswith(CALL_CLOSE, position) else position


def parse_value(source: str) -> Any:
    """JSON, with raw line breaks in strings allowed, or the same data as a Python literal."""
    try:
        try:
            value = json.loads(source, strict=False)
        except json.JSONDecodeError as json_error:
            try:
                with warnings.catch_warnings(action="ignore"):
                    value = ast.literal_eval(source.strip())
            except (SyntaxError, ValueError):
                raise CallSyntaxError(f"invalid JSON ({json_error.msg})") from None
        # The round trip leaves only what a row can store: no sets, bytes, NaN or lone surrogates.
        return json.loads(json.dumps(value, ensure_ascii=False, allow_nan=False).encode("utf-8", "replace"))
    except CallSyntaxError:
        raise
    except (TypeError, ValueError, RecursionError, MemoryError):
        raise CallSyntaxError("invalid JSON (it holds a value that JSON does not have)") from None


def to_call(value: Any) -> ToolCall:
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if not isinstance(value, dict) or not isinstance(value.get("name"), str):
        raise CallSyntaxError('a call needs a "name"')
    beside_name = {key: item for key, item in value.items() if key not in ("name", "type", "id")}
    arguments = value.get("arguments", value.get("parameters", beside_name))
    if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
        arguments = _decoded_object(arguments)
    if arguments is None or arguments == "":
        arguments = {}
    if not isinstance(arguments, dict | str):
        raise CallSyntaxError('"arguments" must be an object')
    return ToolCall(value["name"].strip(), arguments)


def _decoded_object(arguments: str) -> dict[str, Any] | str:
    try:
        _end_of_value(arguments, arguments.index("{"))
        decoded = parse_value(arguments)
    except CallSyntaxError:
        return arguments
    return decoded if isinstance(decoded, dict) else arguments


def _skip_filler(text: str, position: int) -> int:
    filler = _FILLER.match(text, position)
    assert filler  # it matches the empty string
    return filler.end()


def _end_of_value(text: str, start: int) -> int:
    depth = 0
    for piece in _PIECE.finditer(text, start):
        if piece[0] in ("{", "["):
            depth += 1
            if depth > MAX_NESTING:
                raise CallSyntaxError(f"the JSON is nested deeper than {MAX_NESTING} levels")
        elif piece[0] in ("}", "]"):
            depth -= 1
            if depth == 0:
                return piece.end()
        elif len(piece[0]) == 1:  # a tag, or a quote that never closes
            break
    raise CallSyntaxError("invalid JSON (a bracket or a quote is not closed)")
