"""GAIA's scorer, and invented tasks in its style. The benchmark itself is `tasks/gaia.py`."""

from parallel_synthesis.gaia.scorer import score_answer

__all__ = ["score_answer"]
