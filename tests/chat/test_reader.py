import json
from dataclasses import asdict
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from parallel_synthesis.chat.answers import find_answer, find_prefilled_answer
from parallel_synthesis.chat.control_tokens import ControlTokens
from parallel_synthesis.chat.reader import MAX_CALLS, READER, read_reply, read_tags
from parallel_synthesis.transcript.messages import Call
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
OTHER_PIECES = ["<function=a>", "<parameter=b>", "</parameter>", "</function>", "<tool_call>a<arg_key>b</arg_key>"]
OTHER_PIECES += ["<arg_value>", "[TOOL_CALLS]", "[TOOL_CALLS]a[ARGS]", "[THINK]", "<|python_tag|>", "<use_mcp_tool>"]
OTHER_PIECES += ["<|channel|>", "<|channel|>final<|message|>", " to=functions.a<|channel|>c<|message|>", "<|end|>"]
OTHER_PIECES += ["<|tool_call>call:a{", '<|"|>', "<tool_call|>", '<\uff5cDSML\uff5cinvoke name="a">', " ", "to=a"]
PIECES += OTHER_PIECES
TOOLS = [{"name": "search", "parameters": {"properties": {"query": {"type": ["string", "array"]}}}}]
SEARCH = [Call("search", {"query": "a"})]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_cases(case):
    reading = read_reply(case["reply"])
    calls = [found.bare() for found in reading.calls]
    for found in calls:
        if isinstance(found["arguments"], str):  # the toolbox names the argument; see test_loop
            found["arguments"] = {"code": found["arguments"]}
    assert calls == case.get("calls", [])
    assert reading.answer(find_answer) == case.get("answer")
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
    assert read_reply(f"<tool_call>{body}").calls == [Call("search", {"query": "a"})]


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
        ("<answer>sea\u2011fern, \u22124\u202fm</answer>", "sea-fern, -4 m"),
        ("<answer>Vesk", "Vesk"),
        ("<answer> </answer>", None),
        ("It is Vesk.", None),
    ],
)
def test_answers(reply, answer):
    assert read_reply(reply).answer(find_answer) == answer


def test_an_answer_cut_by_the_length_limit_is_none():
    assert read_reply("<answer>12").answer(find_answer, complete=False) is None


def test_a_broken_call_costs_no_other():
    reading = read_reply('<tool_call>{"name": </tool_call>' + call("search", query="a"))
    assert (len(reading.calls), len(reading.format_errors)) == (1, 1)


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join))
@pytest.mark.slow
def test_any_reply_is_read_as_calls_or_an_answer_that_can_be_stored(reply):
    READER.read_end(reply, TOOLS)
    reading = read_reply(reply, TOOLS)
    assert reading.answer(find_answer) is None or not (reading.calls or reading.format_errors)
    json.dumps(asdict(reading), ensure_ascii=False, allow_nan=False).encode()


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join))
def test_whatever_an_argument_holds_stays_in_it(text):
    assert read_reply(call("search", query=text)).calls == [Call("search", {"query": text})]


@pytest.mark.parametrize("piece", [*PIECES, '<tool_call>{"', "<tool_call><code>", '<tool_call>"\\', call("a")])
@pytest.mark.slow
def test_a_megabyte_of_repetition_is_read(piece):
    """A quadratic reader would need hours for these."""
    for opening in ("", "<tool_call>", "<answer>", "<function=a>", "<|tool_call>call:a{"):
        assert len(read_reply(opening + piece * (2**20 // len(piece)), TOOLS).calls) <= MAX_CALLS


@pytest.mark.parametrize(
    "reply",
    [
        '{"name": "search", "arguments": {"query": "a"}}',
        '```json\n{"name": "search", "arguments": "{\\"query\\": \\"a\\"}"}\n```',
        '<think>So.</think>\n[{"name": "search", "parameters": {"query": "a"}}]',
        '<|python_tag|>{"type": "function", "name": "search", "parameters": {"query": "a"}}',
        '<function=search>{"query": "a"}</function>',
        "<function=search>\n<parameter=query>\na\n</parameter>\n</function>\n</tool_call>",
        '[TOOL_CALLS] [{"name": "search", "arguments": {"query": "a"}, "id": "abcdefghi"}]',
        '[TOOL_CALLS]search[CALL_ID]abcdefghi[ARGS]{"query": "a"}',
        "<|channel|>analysis<|message|>So.<|end|><|start|>assistant"
        '<|channel|>commentary to=functions.search <|constrain|>json<|message|>{"query": "a"}',
        'I could use <tool_call> tags.</think><tool_call>{"name": "search", "arguments": "a"}</tool_call>',
    ],
)
def test_forms_that_models_write_beside_their_templates_own(reply):
    assert read_reply(reply, TOOLS).calls == SEARCH


@pytest.mark.parametrize(
    "reply", ['{"name": "Ada", "born": 1815}', 'I might send {"name": "search", "arguments": {"query": "a"}}', "[1, 2]"]
)
def test_other_json_is_no_call(reply):
    assert not read_reply(reply, TOOLS).tries_to_call


@pytest.mark.parametrize(
    "reply",
    [
        '{"name": "search", "parameters": {"query": "a',
        "<tool_call><function=search><parameter=query>a",
        "<tool_call><function=search><parameter=query>a</parameter>",
        "<tool_call>search<arg_key>query</arg_key><arg_value>a",
        '[TOOL_CALLS]search[ARGS]{"query',
        '<|tool_call>call:search{query:<|"|>a',
    ],
)
def test_a_call_that_is_cut_short_is_an_error_and_is_not_run(reply):
    reading = read_reply(reply, TOOLS)
    assert (reading.calls, len(reading.format_errors)) == ([], 1)


@pytest.mark.parametrize(("written", "value"), [("2024", "2024"), ('["a", "b"]', ["a", "b"]), ("[sic] a", "[sic] a")])
def test_the_schema_decides_the_type_of_an_argument_in_plain_text(written, value):
    reply = f"<tool_call>search<arg_key>query</arg_key><arg_value>{written}</arg_value></tool_call>"
    assert read_reply(reply, TOOLS).calls == [Call("search", {"query": value})]
    assert not read_tags(reply, TOOLS).calls


@pytest.mark.parametrize(
    ("reasoning", "calls", "answer"),
    [
        (f"Use <tool_call>. Not {call('search', query='b')} but\n{call('search', query='a')}\n", SEARCH, None),
        (f"Maybe {call('search', query='b')}? No: <answer>7</answer>", [], "7"),
        ("It is 7.\nFINAL ANSWER: 7", [], "7"),
        (f"Maybe <answer>6</answer>, or {call('search', query='b')}. Let me think.", [], None),
    ],
)
def test_only_what_ends_the_reasoning_counts(reasoning, calls, answer):
    reading = READER.read_end(reasoning, TOOLS)
    assert (reading.calls, reading.answer(find_answer)) == (calls, answer)


@pytest.mark.parametrize(
    ("rest", "complete", "answer"),
    [("Vesk** lies north", False, "Vesk"), ("Vesk", True, "Vesk"), ("Ves", False, None), ("**", True, None)],
)
def test_the_answer_in_a_begun_reply(rest, complete, answer):
    assert find_prefilled_answer("It is **", f"It is **{rest}", complete) == answer


@given(st.lists(st.sampled_from([*PIECES, "[e~[", "e~", "<", "|"])).map("".join))
def test_defused_text_holds_no_markup(text):
    plain = ControlTokens(special_tokens=["[e~[", "e~"]).defuse(text)
    reading = read_reply(plain)
    assert not (reading.tries_to_call or reading.reasoning or "e~" in plain)
