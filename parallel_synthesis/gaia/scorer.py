"""GAIA's scoring rules. Their quirks are kept, so that scores agree with the leaderboard's."""

import math
import re
import string

_NUMBER_MARKS = str.maketrans("", "", "$%,")
_PUNCTUATION = str.maketrans("", "", string.punctuation)
_SEPARATOR = re.compile("[,;]")
_AMOUNT = re.compile(r"[-+]?\$?(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d+)?%?")  # not "1,2", which is a list


def score_answer(prediction: str | None, gold: str) -> bool:
    """Whether the prediction is right. The gold answer alone picks the rule: number, list or string."""
    prediction = str(prediction)
    if _number(gold) is not None:
        return _same_item(prediction, gold)
    if _SEPARATOR.search(gold):
        predicted, expected = _SEPARATOR.split(prediction), _SEPARATOR.split(gold)
        return len(predicted) == len(expected) and all(map(_same_item, predicted, expected))
    return _squeezed(prediction).translate(_PUNCTUATION) == _squeezed(gold).translate(_PUNCTUATION)


def _same_item(prediction: str, gold: str) -> bool:
    if (expected := _number(gold)) is None:
        return _squeezed(prediction) == _squeezed(gold)
    predicted = _number(prediction.translate(_NUMBER_MARKS))
    return (math.inf if predicted is None else predicted) == expected


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _squeezed(text: str) -> str:
    return re.sub(r"\s", "", text).lower()


def is_right(answer: str | None, gold: str | None) -> bool:
    """No answer is wrong, although the official rules accept it for a gold of pure punctuation."""
    return bool(answer) and gold is not None and score_answer(answer, gold)


def are_same(answer: str, other: str) -> bool:
    """Each is right if the other is the gold answer, or both are right for one number."""
    if all(_AMOUNT.fullmatch(each.strip()) for each in (answer, other)):
        return score_answer(other, answer.translate(_NUMBER_MARKS))
    return score_answer(other, answer) and score_answer(answer, other)
