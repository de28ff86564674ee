import json
from pathlib import Path

import pytest

from parallel_synthesis.gaia import score_answer

CASES = [json.loads(line) for line in (Path(__file__).parents[1] / "data/gaia_scorer.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['prediction']!a}-{case['gold']!a}")
def test_agrees_with_the_official_scorer(case):
    assert score_answer(case["prediction"], case["gold"]) is case["correct"]


def test_a_missing_prediction_is_the_word_none():
    assert score_answer(None, "none")
