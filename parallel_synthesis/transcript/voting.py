"""A majority vote among answers."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from parallel_synthesis.transcript.records import Row

AreSame = Callable[[str, str], bool]


@dataclass(frozen=True)
class Tally:
    groups: Sequence[int | None]
    """For each voter, a number from 1 that all the same answers share; None for no answer."""

    @classmethod
    def of(cls, answers: Sequence[str | None], are_same: AreSame) -> "Tally":
        firsts: list[str] = []

        def group_of(answer: str) -> int:
            for number, first in enumerate(firsts, 1):
                if answer == first or are_same(first, answer):
                    return number
            firsts.append(answer)
            return len(firsts)

        return cls([group_of(answer) if answer else None for answer in answers])

    @property
    def votes(self) -> int:
        """How many the leading answer has."""
        return max(self._counts.values(), default=0)

    @property
    def leaders(self) -> list[int]:
        """The place of the first voter for each answer that has the most votes."""
        return [self.groups.index(group) for group, votes in self._counts.items() if votes == self.votes]

    @property
    def winner(self) -> int | None:
        """A tie goes to the earliest voter."""
        return next(iter(self.leaders), None)

    @property
    def is_tie(self) -> bool:
        return len(self.leaders) > 1

    @property
    def _counts(self) -> Counter[int]:
        return Counter(filter(None, self.groups))


def majority(answers: Sequence[str | None], are_same: AreSame) -> str | None:
    place = Tally.of(answers, are_same).winner
    return None if place is None else answers[place]


def record_vote(row: Row, are_same: AreSame) -> None:
    workers = row.voters
    tally = Tally.of([worker.final_answer for worker in workers], are_same)
    for worker, group in zip(workers, tally.groups, strict=True):
        worker.answer_group = group
    row.vote, row.vote_tied = None if tally.winner is None else workers[tally.winner].role, tally.is_tie
