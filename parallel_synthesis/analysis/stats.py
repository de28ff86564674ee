"""Intervals and tests for accuracies."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev

Interval = tuple[float, float]
_Z = NormalDist().inv_cdf(0.975)


def wilson(successes: int, trials: int) -> Interval:
    """The 95% score interval, which stays sound for few tasks and at 0% or 100%."""
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    margin = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4) / (trials + _Z**2)
    return (centre - margin if successes else 0.0), (centre + margin if successes < trials else 1.0)


def mcnemar_p(only_a: int, only_b: int) -> float:
    """Exact and two-sided: how often a fair coin splits the tasks that flipped at least this unevenly."""
    flipped = only_a + only_b
    return min(1.0, 2 * sum(math.comb(flipped, k) for k in range(min(only_a, only_b) + 1)) / 2**flipped)


def paired_difference_interval(only_a: int, only_b: int, pairs: int) -> Interval:
    """95% for B less A, by Bonett and Price: Wald's, with one made-up flip each way so that it holds for few flips."""
    a, b = (only_a + 1) / (pairs + 2), (only_b + 1) / (pairs + 2)
    margin = _Z * math.sqrt((a + b - (b - a) ** 2) / (pairs + 2))
    return max(b - a - margin, -1.0), min(b - a + margin, 1.0)


def mean_interval(values: Sequence[float]) -> Interval | None:
    """95%, by the normal approximation. One value has none."""
    if len(values) < 2:
        return None
    mean, margin = fmean(values), _Z * stdev(values) / math.sqrt(len(values))
    return mean - margin, mean + margin


def ratio_interval(above: Sequence[float], below: Sequence[float]) -> Interval | None:
    """95% for the ratio of two means over the same tasks, by the delta method."""
    ratio, scale = sum(above) / sum(below), fmean(below)
    return mean_interval([ratio + (top - ratio * bottom) / scale for top, bottom in zip(above, below, strict=True)])
