"""Function-calling evaluations."""

from parallel_synthesis.callcheck.match.reward import EvaluateResult, exact_tool_match_reward

__all__ = ["EvaluateResult", "exact_tool_match_reward"]
