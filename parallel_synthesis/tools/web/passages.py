"""The passages of a long page that best match a goal, by BM25."""

import bisect

from parallel_synthesis.tools.paging import page_bounds
from parallel_synthesis.tools.ranking import Index

_PASSAGE_CHARS = 900
_LABEL_CHARS = 24


def best_passages(text: str, goal: str, max_chars: int) -> str | None:
    """In the page's order, each under the number of the page that it is on. None if nothing matches."""
    bounds = page_bounds(text, max(min(_PASSAGE_CHARS, max_chars // 4), 1))
    ranked = Index(text[start:end] for start, end in bounds).ranked(goal)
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
