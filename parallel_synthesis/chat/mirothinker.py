"""Elements for a server, a tool and its arguments, after the Model Context Protocol: MiroThinker."""

import re

from parallel_synthesis.chat.family import CallSyntaxError, Family, Form, Found, Tools
from parallel_synthesis.chat.values import named_call, read_json, skip

_CALL_CLOSE = "</use_mcp_tool>"
# The server's name is passed over, since a run's tools have one namespace.
_CALL = re.compile(
    r"<use_mcp_tool>\s*+(?:<server_name>[^<]{0,200}</server_name>\s*+)?"
    r"(?:<tool_name>([^<]{1,200})</tool_name>\s*+<arguments>)?"
)


def _read_call(opening: re.Match[str], tools: Tools) -> Found:
    if not opening[1]:
        raise CallSyntaxError("the call needs a tool_name and arguments")
    text = opening.string
    arguments, end = read_json(text, opening.end())
    return [named_call(opening[1], arguments)], skip(text, skip(text, end, "</arguments>"), _CALL_CLOSE)


FAMILY = Family(forms=(Form(_CALL, _read_call, _CALL_CLOSE),), markers=r"</?use_mcp_tool>")
