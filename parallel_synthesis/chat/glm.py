"""A name, then key and value elements: GLM-4.5 to GLM-5."""

import re

from parallel_synthesis.chat.family import Family, Form, Found, Tools
from parallel_synthesis.chat.tags import CALL_CLOSE, CALL_OPEN
from parallel_synthesis.chat.values import expect, read_elements, typed_call

_NAME = re.compile(rf"{CALL_OPEN}\s*+([\w.-]{{1,200}}+)\s*+(?=<arg_key>|{CALL_CLOSE})")
_ARGUMENT = re.compile(r"<arg_key>([^<>]{1,200})</arg_key>\s*+<arg_value>")
_ARGUMENT_CLOSE = re.compile("</arg_value>")


def _read_call(opening: re.Match[str], tools: Tools) -> Found:
    elements, end = read_elements(opening.string, opening.end(), _ARGUMENT, _ARGUMENT_CLOSE)
    call = typed_call(opening[1], {tag[1].strip(): value for tag, value in elements}, tools)
    return [call], expect(opening.string, end, CALL_CLOSE)


FAMILY = Family(
    forms=(Form(_NAME, _read_call, CALL_CLOSE),),
    markers=r"</?arg_(?:key|value)>|\[gMASK\]|<sop>",
    result_openings=("<|observation|>",),
)
