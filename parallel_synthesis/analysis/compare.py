"""Two runs, paired by task."""

from collections.abc import Callable, Sequence

from pydantic import BaseModel

from parallel_synthesis.analysis.stats import Interval, mcnemar_p, paired_difference_interval
from parallel_synthesis.analysis.summary import Score, mean, summary_of
from parallel_synthesis.errors import UserError
from parallel_synthesis.store.digest import Digest
from parallel_synthesis.store.folder import RunFolder
from parallel_synthesis.store.paper_rows import ID_PREFIX
from parallel_synthesis.store.run_args import differences

_ALPHA = 0.05
Pair = tuple[Digest, Digest]


class Paired(BaseModel):
    paired: int
    a: Score
    b: Score
    only_a_correct: int
    only_b_correct: int
    difference: float
    """B's accuracy less A's."""
    difference_ci95: Interval
    p_value: float

    @classmethod
    def of(cls, verdicts: Sequence[tuple[bool, bool]]) -> "Paired":
        only_a, only_b = verdicts.count((True, False)), verdicts.count((False, True))
        return cls(
            paired=len(verdicts),
            a=Score.of(a for a, _ in verdicts),
            b=Score.of(b for _, b in verdicts),
            only_a_correct=only_a,
            only_b_correct=only_b,
            difference=(only_b - only_a) / len(verdicts),
            difference_ci95=paired_difference_interval(only_a, only_b, len(verdicts)),
            p_value=mcnemar_p(only_a, only_b),
        )

    def show_difference(self) -> str:
        low, high = self.difference_ci95
        return f"{100 * self.difference:+.1f} points ({100 * low:+.1f} to {100 * high:+.1f})"


class Flip(BaseModel):
    task_id: str
    right_in: str
    a_prediction: str
    b_prediction: str
    gold: str | None


class Comparison(Paired):
    verdict: str
    within_noise: bool
    by_level: dict[str, Paired]
    flipped: list[Flip]
    only_in_a: list[str]
    only_in_b: list[str]
    a_f1: float | None
    b_f1: float | None
    ttft_ratio: float | None
    """Each ratio is B over A, on the paired tasks where both have the figure."""
    input_token_ratio: float | None
    output_token_ratio: float | None
    prefilled_token_ratio: float | None
    different_settings: list[str]
    warnings: list[str]


def pair_up(a: RunFolder, b: RunFolder) -> dict[str, str]:
    """A's task ids to B's. The paper's rows have no ids of their own, so those pair by question."""
    by_key = {digest.task_key: task_id for task_id, digest in b.digests.items()}
    pairs = {}
    for task_id, digest in a.digests.items():
        other = task_id if task_id in b.digests else by_key.get(digest.task_key)
        if other == task_id or (other and (task_id.startswith(ID_PREFIX) or other.startswith(ID_PREFIX))):
            pairs[task_id] = other
    return pairs


def compare(a: RunFolder, b: RunFolder) -> Comparison:
    ids = pair_up(a, b)
    shared = [(a.digests[first], b.digests[second]) for first, second in ids.items()]
    scored = [(x, y) for x, y in shared if x.correct is not None and y.correct is not None]
    pairs = [(x, y) for x, y in scored if x.task_key == y.task_key]
    if not pairs:
        lack = "scored tasks (the test split is never scored)" if shared and not scored else "tasks"
        raise UserError(f"{a.path} and {b.path} have no {lack} in common.")
    overall = _paired(pairs)
    only_in_a, only_in_b = sorted(a.digests.keys() - ids.keys()), sorted(b.digests.keys() - ids.values())
    warnings = []
    if only_in_a or only_in_b:
        warnings.append(
            f"The task sets differ: {len(only_in_a)} only in A, {len(only_in_b)} only in B. Only shared tasks count."
        )
    if len(pairs) < len(shared):
        warnings.append(f"{len(shared) - len(pairs)} shared ids are left out: unscored, or with different questions.")
    if unlike := next(((x.scorer, y.scorer) for x, y in pairs if x.scorer != y.scorer), None):
        warnings.append(f"The scorers differ: {unlike[0]} in A, {unlike[1]} in B. `rescore` makes them the same.")
    elif pairs[0][0].scorer != "official":
        warnings.append(f"These verdicts are not the official ones. Their scorer: {pairs[0][0].scorer}.")
    if changed := sum(x.gold_key != y.gold_key for x, y in pairs):
        warnings.append(f"{changed} tasks have another gold answer in A than in B.")
    for name, run, side in (("A", a, 0), ("B", b, 1)):
        if errors := sum(pair[side].status == "error" for pair in pairs):
            warnings.append(f"{name} has {errors} error rows, which count as wrong. Resume it to try them again.")
        warnings += [f"{name}: {warning}" for warning in summary_of(run).warnings]
    return Comparison(
        **dict(overall),
        verdict=_verdict(overall),
        within_noise=overall.p_value >= _ALPHA,
        by_level={
            str(level): _paired([pair for pair in pairs if (pair[0].level or pair[1].level) == level])
            for level in sorted(filter(None, {x.level or y.level for x, y in pairs}))
        },
        flipped=[
            Flip(
                task_id=x.task_id,
                right_in="A" if x.correct else "B",
                a_prediction=x.prediction,
                b_prediction=y.prediction,
                gold=x.gold,
            )
            for x, y in pairs
            if x.correct != y.correct
        ],
        only_in_a=only_in_a,
        only_in_b=only_in_b,
        a_f1=mean(x.f1 for x, _ in pairs),
        b_f1=mean(y.f1 for _, y in pairs),
        ttft_ratio=_ratio(pairs, lambda digest: digest.ttft_sec),
        input_token_ratio=_ratio(pairs, lambda digest: digest.input_tokens),
        output_token_ratio=_ratio(pairs, lambda digest: digest.output_tokens),
        prefilled_token_ratio=_ratio(pairs, lambda digest: digest.prefilled_tokens),
        different_settings=differences(a.args, b.args),
        warnings=warnings,
    )


def _paired(pairs: Sequence[Pair]) -> Paired:
    return Paired.of([(bool(x.correct), bool(y.correct)) for x, y in pairs])


def _verdict(result: Paired) -> str:
    evidence = f"exact McNemar p = {result.p_value:.3g}, {result.paired} paired tasks"
    if result.p_value >= _ALPHA:
        return f"The difference is within noise ({evidence})."
    return f"{'B' if result.difference > 0 else 'A'} is more accurate, by more than noise explains ({evidence})."


def _ratio(pairs: Sequence[Pair], figure: Callable[[Digest], float | None]) -> float | None:
    both = [(first, second) for x, y in pairs if (first := figure(x)) and (second := figure(y))]
    return sum(second for _, second in both) / sum(first for first, _ in both) if both else None
