"""Whose answer counts."""

from collections.abc import Sequence
from dataclasses import dataclass

from parallel_synthesis.transcript.records import AgentRecord
from parallel_synthesis.transcript.voting import AreSame, Tally


@dataclass(frozen=True)
class Decision:
    agent: AgentRecord
    """Its answer counts. If it failed, the task has none."""
    stopped_when_agreed: bool = False
    rebuild_sec: float | None = None


def agreed_worker(workers: Sequence[AgentRecord], needed: int | None, are_same: AreSame) -> AgentRecord | None:
    """The first of the workers whose answer was the first to have `needed` votes; None if none has."""
    if needed is None:
        return None
    by_end = sorted((worker for worker in workers if worker.final_answer), key=lambda worker: worker.ended_sec)
    groups = Tally.of([worker.final_answer for worker in by_end], are_same).groups
    for place, group in enumerate(groups):
        if groups[: place + 1].count(group) == needed:
            return by_end[groups.index(group)]
    return None
