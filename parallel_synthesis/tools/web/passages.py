"""The passages of a long page that best match a goal, by BM25."""

import bisect
import math
import re
from collections import Counter

from parallel_synthesis.tools.paging import page_bounds

_PASSAGE_CHARS = 900
_LABEL_CHARS = 24
_STEM_CHARS = 6  # enough to join "founded" and "founder", in any language
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")
_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75


def best_passages(text: str, goal: str, max_chars: int) -> str | None:
    """In the page's order, each under the number of the page that it is on. None if nothing matches."""
    bounds = page_bounds(text, max(min(_PASSAGE_CHARS, max_chars // 4), 1))
    scores = _scores([text[start:end] for start, end in bounds], goal)
    ranked = sorted((index for index, score in enumerate(scores) if score > 0), key=lambda index: -scores[index])
    if not ranked:
        return None
    # The top of the page says what it is, and what follows the best match often finishes it.
    wanted = dict.fromkeys([ranked[0], 0, min(ranked[0] + 1, len(bounds) - 1), *ranked])
    chosen, room = set(), max_chars
    for index in wanted:
        room -= bounds[index][1] - bounds[index][0] + _LABEL_CHARS
        if room < 0:
            break
        chosen.add(index)
    page_starts = [start for start, _ in page_bounds(text, max_chars)]
    parts = []
    for index in sorted(chosen):
        start, end = bounds[index]
        label = "" if index - 1 in chosen else f"\n[From page {bisect.bisect_right(page_starts, start)}]\n"
        parts.append(label + text[start:end])
    return "".join(parts).strip()


def terms_of(text: str) -> list[str]:
    return [word[:_STEM_CHARS] if word.isalpha() else word for word in _WORD.findall(text.lower())]


def _scores(passages: list[str], goal: str) -> list[float]:
    wanted = set(terms_of(goal))
    counts = [Counter(term for term in terms_of(passage) if term in wanted) for passage in passages]
    spread = Counter(term for count in counts for term in count)
    rarity = {term: math.log(1 + (len(passages) - n + 0.5) / (n + 0.5)) for term, n in spread.items()}
    usual_length = sum(map(len, passages)) / len(passages)
    scores = []
    for passage, count in zip(passages, counts, strict=True):
        damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * len(passage) / usual_length)
        scores.append(sum(rarity[term] * n / (n + damping) for term, n in count.items()))
    return scores
