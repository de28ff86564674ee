"""Cutting texts so that together they fit a number of tokens."""

from collections.abc import Callable, Sequence

Count = Callable[[str], int]


def fair_shares(sizes: Sequence[int], budget: int) -> list[int]:
    """Small items stay whole, and the large ones divide the rest evenly."""
    shares = list(sizes)
    left = max(budget, 0)
    for rank, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[index] = min(sizes[index], left // (len(sizes) - rank))
        left -= shares[index]
    return shares


def fit(
    texts: Sequence[str], budget: int, count: Count, note: Callable[[int], str], *, keep_end: bool = False
) -> list[str]:
    """Each text that is cut gets `note`, which is told how many characters are missing."""
    sizes = [count(text) for text in texts]
    fitted = []
    for text, size, share in zip(texts, sizes, fair_shares(sizes, budget), strict=True):
        kept, shown = len(text), text
        while size > share and kept:
            kept = int(kept * share / size * 0.95)
            gap = note(len(text) - kept)
            shown = f"{gap}\n{text[len(text) - kept :]}" if keep_end else f"{text[:kept]}\n{gap}"
            size = count(shown)
        fitted.append(shown)
    return fitted
