"""Whether an agent's answer is right, and which answer a vote gives."""

from collections.abc import Sequence

from parallel_synthesis.gaia.scorer import score_answer


def is_right(answer: str | None, gold: str | None) -> bool:
    """No answer is wrong, although the official rules accept it for a gold of pure punctuation."""
    return bool(answer) and gold is not None and score_answer(answer, gold)


def majority(answers: Sequence[str | None]) -> str | None:
    """Answers that the scorer takes for each other vote together. A tie goes to the earliest worker."""
    given = [answer for answer in answers if answer]
    return max(
        given,
        key=lambda answer: sum(score_answer(other, answer) and score_answer(answer, other) for other in given),
        default=None,
    )
