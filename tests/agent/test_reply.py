import json
from dataclasses import asdict
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from parallel_synthesis.agent.call_syntax import ToolCall
from parallel_synthesis.agent.reply import MAX_CALLS, read_reply
from tests.support.servers import call

CASES = [json.loads(line) for line in (Path(__file__).parents[1] / "data/replies.jsonl").read_text().splitlines()]
PIECES = ["<tool_call>", "</tool_call>", "<think>", "</think>", "<answer>", "</answer>", "<code>", "</code>"]
PIECES += [
    "<tool_response>",
    "{",
    "}",
    "[",
    "]",
    '"',
    "'",
    "\\",
    '"name":',
    '"arguments":',
    '"x"',
    ",",
    "**",
    "\n",
]
PIECES += ["FINAL ANSWER:", "\\boxed{", "1e999", "\\ud800"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_cases(case):
    reading = read_reply(case["reply"])
    calls = [asdict(found) for found in reading.calls]
    for found in calls:
        if isinstance(found["arguments"], str):  # the toolbox names the argument; see test_loop
            found["arguments"] = {"code": found["arguments"]}
    assert calls == case.get("calls", [])
    assert reading.answer == case.get("answer")
    assert bool(reading.format_errors) == case.get("format_error", False)


@pytest.mark.parametrize(
    "body",
    [
        '[{"name": "search", "arguments": {"query": "a"}}]</tool_call>',
        '```json\n{"name": "search", "parameters": {"query": "a"}}\n```</tool_call>',
        '{"type": "function", "function": {"name": "search", "arguments": "{\\"query\\": \\"a\\"}"}}</tool_call>',
        '{"name": "search", "query": "a"}</tool_call>',
        '{"name": "search", "arguments": {"query": "a",},}',
    ],
)
def test_other_spellings_of_a_call(body):
    assert read_reply(f"<tool_call>{body}").calls == [ToolCall("search", {"query": "a"})]


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("maybe <answer>1</answer></think>It is <answer>2</answer>", "2"),
        ("It goes in <answer> tags: <answer>Vesk</answer>", "Vesk"),
        ("**FINAL ANSWER:** 7.25.", "7.25"),
        ("**Final Answer: Vesk**\nThanks.", "Vesk"),
        ("<answer>$\\boxed{\\text{Vesk}}$</answer>", "Vesk"),
        ("<answer>$5, $6</answer>", "$5, $6"),
        ("<answer>a*b</answer>", "a*b"),
        ("<answer>Vesk", "Vesk"),
        ("<answer> </answer>", None),
        ("It is Vesk.", None),
    ],
)
def test_answers(reply, answer):
    assert read_reply(reply).answer == answer


def test_an_answer_cut_by_the_length_limit_is_none():
    assert read_reply("<answer>12", complete=False).answer is None


def test_a_broken_call_costs_no_other():
    reading = read_reply('<tool_call>{"name": </tool_call>' + call("search", query="a"))
    assert (len(reading.calls), len(reading.format_errors)) == (1, 1)


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join))
def test_any_reply_is_read_as_calls_or_an_answer_that_can_be_stored(reply):
    reading = read_reply(reply)
    assert reading.answer is None or not (reading.calls or reading.format_errors)
    json.dumps(asdict(reading), ensure_ascii=False, allow_nan=False).encode()


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join))
def test_whatever_an_argument_holds_stays_in_it(text):
    assert read_reply(call("search", query=text)).calls == [ToolCall("search", {"query": text})]


@pytest.mark.parametrize("piece", [*PIECES, '<tool_call>{"', "<tool_call><code>", '<tool_call>"\\', call("a")])
def test_a_megabyte_of_repetition_is_read(piece):
    """A quadratic reader would need hours for these."""
    for opening in ("", "<tool_call>", "<answer>"):
        assert len(read_reply(opening + piece * (2**20 // len(piece))).calls) <= MAX_CALLS
