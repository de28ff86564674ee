"""A majority vote among answers."""

from collections.abc import Callable, Sequence


def winner(answers: Sequence[str | None], are_same: Callable[[str, str], bool]) -> int | None:
    """The place of the answer that most others agree with. A tie goes to the earliest; None if there is no answer."""
    given = {place: answer for place, answer in enumerate(answers) if answer}
    return max(given, key=lambda place: sum(are_same(given[place], other) for other in given.values()), default=None)


def majority(answers: Sequence[str | None], are_same: Callable[[str, str], bool]) -> str | None:
    place = winner(answers, are_same)
    return None if place is None else answers[place]
