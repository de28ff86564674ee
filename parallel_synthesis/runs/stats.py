"""Intervals and tests for accuracies."""

import math
from collections.abc import Sequence
from fractions import Fraction
from statistics import NormalDist, fmean, pvariance, stdev

Interval = tuple[float, float]
_Z = NormalDist().inv_cdf(0.975)
_FINEST_STEPS = 240  # shares of unlike numbers of repeats are rounded to this grid


def wilson(successes: float, trials: float) -> Interval:
    """The 95% score interval, which stays sound for few tasks and at 0% or 100%."""
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    margin = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4) / (trials + _Z**2)
    return (centre - margin if successes else 0.0), (centre + margin if successes < trials else 1.0)


def interval_over_tasks(shares: Sequence[float], most_trials: float) -> Interval:
    """95% for the mean of one share a task: Wilson's, at the effective sample size of Korn and Graubard.

    That size is the number of tasks if each task's repeats agree, and at most `most_trials` if they do not.
    """
    mean, variance, tasks = fmean(shares), pvariance(shares), len(shares)
    spread = mean * (1 - mean)
    gain = 1 if not spread else spread / variance if variance else math.inf
    trials = max(min(tasks * gain, most_trials), tasks)
    return wilson(mean * trials, trials)


def pass_at_k(tries: int, successes: int, k: int) -> float:
    """The chance that k of the tries, drawn without replacement, hold a success. Unbiased (Chen et al., 2021)."""
    return 1 - math.comb(tries - successes, k) / math.comb(tries, k)


def sign_flip_p(differences: Sequence[Fraction]) -> float:
    """Exact and two-sided: how often random signs on the tasks' differences give as large a sum.

    With one try a task, this is McNemar's test.
    """
    import numpy as np

    steps = min(math.lcm(*(difference.denominator for difference in differences)), _FINEST_STEPS)
    sizes = [round(difference * steps) for difference in differences]
    chances = np.ones(1)
    for size in filter(None, map(abs, sizes)):
        chances = (np.pad(chances, (0, size)) + np.pad(chances, (size, 0))) / 2
    smaller_side = min(sum(size for size in sizes if size > 0), -sum(size for size in sizes if size < 0))
    return min(1.0, 2 * float(chances[: smaller_side + 1].sum()))


def holm(p_values: Sequence[float]) -> list[float]:
    """Raised so that the chance of any false finding among them all is at most the level that each is held to."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[place] = highest = min(max(highest, (len(p_values) - rank) * p_values[place]), 1.0)
    return adjusted


def difference_interval(differences: Sequence[float]) -> Interval:
    """95% for their mean, by Bonett and Price: Wald's, with a made-up flip each way so that it holds for few flips."""
    padded = [*differences, -1.0, 1.0]
    mean, margin = fmean(padded), _Z * math.sqrt(pvariance(padded) / len(padded))
    return max(mean - margin, -1.0), min(mean + margin, 1.0)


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
