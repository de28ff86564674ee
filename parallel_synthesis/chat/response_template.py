"""Any other family whose tokenizer ships a response template, read by transformers' own parser."""

from collections.abc import Sequence
from typing import Any

from parallel_synthesis.chat.reader import Reading
from parallel_synthesis.chat.values import to_call
from parallel_synthesis.transcript.messages import ToolSchema, as_function


def read_with_tokenizer(tokenizer: Any, prompt: str, text: str, schemas: Sequence[ToolSchema]) -> Reading:
    try:
        said = tokenizer.parse_response(text, prefix=prompt, tools=list(map(as_function, schemas)))
        calls = [to_call(entry) for entry in said.get("tool_calls") or ()]
    except (ValueError, LookupError):
        return Reading(text=text, format_errors=["it is not in the form that you were shown"])
    reasoning = said.get("reasoning_content") or said.get("thinking") or ""
    return Reading(reasoning, said.get("content") or "", calls).finish(schemas)
