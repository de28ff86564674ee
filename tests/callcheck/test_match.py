import json
import shutil
from pathlib import Path

import pytest

from parallel_synthesis.callcheck import exact_tool_match_reward
from parallel_synthesis.callcheck.match.reward import assess
from tests.support.commands import EXAMPLES, refusal, run, server_flags, succeeded
from tests.support.servers import completion, scripted

_LINES = (Path(__file__).parents[1] / "data/exact_match.jsonl").read_text().splitlines()
CASES = {case["name"]: case for case in map(json.loads, _LINES)}
OWN_REWARD = """
from eval_protocol import EvaluateResult, reward_function
from eval_protocol.models import Message
from eval_protocol.rewards.function_calling import exact_tool_match_reward

@reward_function
def judge(messages: list[Message], ground_truth=None, bonus=0, **kwargs) -> EvaluateResult:
    assert messages[-1].tool_calls[0].function.name == messages[-1]["tool_calls"][0]["function"]["name"]
    return EvaluateResult(score=exact_tool_match_reward(messages, ground_truth).score + bonus, reason="mine")
"""


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_score_is_the_originals(case):
    assert exact_tool_match_reward(case["messages"], case["ground_truth"]).score == case["score"]


def test_the_cases_whose_score_misleads_have_a_caveat():
    noted = {name for name, case in CASES.items() if assess(case["messages"], case["ground_truth"], "exact").caveats}
    assert noted == {
        "two_calls_swapped", "same_invalid_json", "flat_ground_truth_vs_no_call", "tag_unclosed", "ground_truth_list",
        "tag_good_plus_broken", "ground_truth_tags_not_parsed", "last_message_is_user",
    }  # fmt: skip


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(EXAMPLES / "match", tmp_path / "match", ignore=shutil.ignore_patterns("outputs"))


def match(folder, *flags):
    process = run("parallel-synthesis", "match", *flags, cwd=folder)
    succeeded(process)
    (results,) = folder.glob("outputs/tool_calling_eval/*/*/eval_results.jsonl")
    return process, [json.loads(line) for line in results.read_text().splitlines()]


@pytest.mark.parametrize(
    ("flags", "scores"),
    [
        ("dataset.jsonl", [0, 1, 0, 1]),
        ("dataset.jsonl --policy any_order", [0, 1, 1, 1]),
        ("--config-name example evaluation_params.limit_samples=3", [0, 1, 0.5]),
    ],
)
@pytest.mark.slow
def test_the_example(folder, flags, scores):
    _, rows = match(folder, *flags.split())
    assert [row["evaluation_score"] for row in rows] == scores
    assert rows[0]["evaluation_reason"].endswith('book_berth: berth: expected 4, got "4"')


def test_a_reward_written_for_eval_protocol_and_rows_that_fail(folder):
    (folder / "mine.py").write_text(OWN_REWARD)
    text = (folder / "dataset.jsonl").read_text().replace('"ground_truth"', '"gold"')
    (folder / "dataset.jsonl").write_text(f'{{"messages": [\n{text}')
    assert "ground_truth" in refusal(run("parallel-synthesis", "match", "dataset.jsonl", "+seed=1", cwd=folder))
    overrides = "reward.function_path=mine.judge +reward.params.bonus=0.25"
    overrides += " dataset.column_mapping.ground_truth_for_eval=gold"
    process, rows = match(folder, "--config-name", "example", *overrides.split())
    assert [row.get("evaluation_score") for row in rows] == [None, 0.25, 1.25, 0.25, None]
    assert "line 1" in rows[0]["error"]
    assert "Mean 0.350" in process.stdout
    assert "line 4: only the order" in process.stderr


@pytest.mark.slow
def test_generation_asks_without_the_stored_reply(folder, server):
    function = {"name": "book_berth", "arguments": '{"port": "Wick", "berth": 4}'}
    served = server(scripted(lambda _: completion(None, tool_calls=[{"type": "function", "function": function}])))
    _, rows = match(folder, "dataset.jsonl", "generation.enabled=true", *server_flags(served))
    assert [row["evaluation_score"] for row in rows] == [1, 0, 0, 0]
    assert {(len(request.json["messages"]), len(request.json["tools"])) for request in served.requests} == {(1, 2)}
