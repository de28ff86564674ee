"""A reward function of your own: exact match, with half a point for the right calls in another order."""

from typing import Any

from parallel_synthesis.callcheck import EvaluateResult, exact_tool_match_reward


def evaluate_tool_calling(messages: list[Any], ground_truth: Any, **_: Any) -> EvaluateResult:
    exact = exact_tool_match_reward(messages, ground_truth)
    any_order = exact_tool_match_reward(messages, ground_truth, policy="any_order")
    return EvaluateResult(score=(exact.score + any_order.score) / 2, reason=exact.reason)
