"""Intervals for accuracies."""

import math
from statistics import NormalDist

Interval = tuple[float, float]
_Z = NormalDist().inv_cdf(0.975)


def wilson(successes: int, trials: int) -> Interval:
    """The 95% score interval, which stays sound for few tasks and at 0% or 100%."""
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    margin = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4) / (trials + _Z**2)
    return (centre - margin if successes else 0.0), (centre + margin if successes < trials else 1.0)
