"""Verdicts for rows that were stored without them: those of format version 1, and the paper's."""

from parallel_synthesis.benchmarks.gaia import Gaia, is_right
from parallel_synthesis.benchmarks.voting import record_vote
from parallel_synthesis.records import Row, ScorerName, Verdict


def with_verdicts(row: Row, scorer: ScorerName) -> Row:
    """`scorer` is the one that gave the row its `correct`. Such rows are all under GAIA's rules."""
    if not row.verdicts and row.vote is None:
        record_vote(row, Gaia().are_same)
    if row.verdicts or row.gold is None:
        return row
    gold, workers = row.gold, row.workers

    def verdict(name: ScorerName, correct: bool | None) -> Verdict:
        return Verdict(scorer=name, correct=correct, gold=gold, gold_key=row.gold_key)

    official = [verdict("official", is_right(row.prediction, gold))] if scorer != "official" else []
    row.scorer, row.verdicts = scorer, [*official, verdict(scorer, row.correct)]
    for worker in workers:
        worker.correct = is_right(worker.final_answer, gold)
        worker.verdicts = [verdict("official", worker.correct)]
    return row
