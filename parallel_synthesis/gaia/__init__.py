"""GAIA: its tasks, its scorer, and invented tasks in its style."""

from parallel_synthesis.gaia.scorer import score_answer

__all__ = ["score_answer"]
