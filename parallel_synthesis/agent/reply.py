"""Reading a model's reply: its tool calls, or its answer. Time is linear in the reply's length."""

import re
from dataclasses import dataclass, field

from parallel_synthesis.agent.call_syntax import CALL_CLOSE, CALL_OPEN, CallSyntaxError, ToolCall, read_calls

MAX_CALLS = 32
_THINK_OPEN, _THINK_CLOSE = "<think>", "</think>"
_TAG = re.compile(r"<think>|<tool_call>|<tool_response>|<answer>")
_ANSWER_TAG = re.compile(r"</?answer>", re.IGNORECASE)
_MARKER = re.compile(r"FINAL ANSWER\**:|\*\*FINAL ANSWER:\*\*", re.IGNORECASE)
_WRAPPERS = (
    ("**", "**"), ("__", "__"), ("`", "`"), ("$", "$"), ("\\(", "\\)"), ("\\[", "\\]"),
    ("\\boxed{", "}"), ("\\text{", "}"),
)  # fmt: skip
_DEEPEST_WRAPPING = 8
_CLOSING_STOP = re.compile(r"(?<=[\d*}])\.$")


@dataclass
class Reading:
    calls: list[ToolCall] = field(default_factory=list)
    format_errors: list[str] = field(default_factory=list)
    answer: str | None = None
    invented_from: int | None = None
    """Where the model began to make up a tool's result, or to answer without it."""


def read_reply(text: str, *, complete: bool = True) -> Reading:
    """Calls come before an answer: one given beside a call has not seen the result.

    `complete` is False for a reply cut at the length limit, whose last words cannot be trusted.
    """
    reading = Reading()
    prose: list[str] = []
    position = _end_of_opening_thought(text)
    while match := _TAG.search(text, position):
        prose.append(text[position : match.start()])
        position = match.end()
        attempts = len(reading.calls) + len(reading.format_errors)
        if match[0] == _THINK_OPEN:
            position = _after(text, _THINK_CLOSE, position)
        elif match[0] == CALL_OPEN and attempts <= MAX_CALLS:
            try:
                calls, position = read_calls(text, position)
                reading.calls += calls
            except CallSyntaxError as error:
                reading.format_errors.append(str(error))
                position = _after(text, CALL_CLOSE, position)
        elif match[0] != CALL_OPEN and attempts:
            reading.invented_from = match.start()
            break
        else:
            prose.append(match[0])
    if len(reading.calls) > MAX_CALLS:
        del reading.calls[MAX_CALLS:]
        reading.format_errors.append(f"only the first {MAX_CALLS} calls of a reply are run")
    if not reading.calls and not reading.format_errors:
        reading.answer = _find_answer("".join(prose) + text[position:], complete)
    return reading


def without_thinking(text: str) -> str:
    return text.rpartition(_THINK_CLOSE)[2].partition(_THINK_OPEN)[0].strip()


def _after(text: str, tag: str, start: int) -> int:
    found = text.find(tag, start)
    return len(text) if found < 0 else found + len(tag)


def _end_of_opening_thought(text: str) -> int:
    """Some chat templates open the thought themselves, so the reply holds only its closing tag."""
    head, closing, _ = text.partition(_THINK_CLOSE)
    inside_call = head.rfind(CALL_OPEN) > head.rfind(CALL_CLOSE)
    return len(head) + len(closing) if closing and _THINK_OPEN not in head and not inside_call else 0


def _find_answer(prose: str, complete: bool) -> str | None:
    closed, start = None, None
    for tag in _ANSWER_TAG.finditer(prose):
        if tag[0][1] != "/":
            start = tag.end()
        elif start is not None:
            closed, start = prose[start : tag.start()], None
    if closed is not None:
        return _undecorate(_MARKER.split(closed)[-1])
    if start is None:
        start = max((marker.end() for marker in _MARKER.finditer(prose)), default=None)
    if start is None:
        return None
    line, line_end, _ = prose[start:].lstrip().partition("\n")
    if prose.count("**", prose.rfind("\n", 0, start) + 1, start) % 2:  # bold that opened before the marker
        line = line.replace("**", "", 1)
    return _undecorate(line) if complete or line_end else None


def _undecorate(answer: str) -> str | None:
    """Markdown, LaTeX and a full stop after a number all make GAIA's scorer reject a right answer."""
    for _ in range(_DEEPEST_WRAPPING):
        answer = _CLOSING_STOP.sub("", answer.strip())
        for left, right in _WRAPPERS:
            inner = answer[len(left) : -len(right)]
            if inner and answer == left + inner + right and (left not in inner or not inner.strip(left)):
                answer = inner
                break
        else:
            break
    return answer.strip() or None
