"""Texts in the order in which they match a query, by BM25."""

import re
from collections.abc import Iterable

_STEM_CHARS = 6  # enough to join "founded" and "founder", in any language
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")


class Index:
    def __init__(self, texts: Iterable[str]) -> None:
        import bm25s

        self._vocabulary: dict[str, int] = {}
        ids = [[self._vocabulary.setdefault(term, len(self._vocabulary)) for term in _terms(text)] for text in texts]
        self._scorer = bm25s.BM25()
        if self._vocabulary:
            self._scorer.index((ids, self._vocabulary), show_progress=False)

    def ranked(self, query: str) -> list[int]:
        """The places of the texts that match at all. Equal scores keep their order, so that a study repeats."""
        if not (terms := [term for term in _terms(query) if term in self._vocabulary]):
            return []
        scores = self._scorer.get_scores(terms)
        return (-scores).argsort(kind="stable")[: (scores > 0).sum()].tolist()


def _terms(text: str) -> list[str]:
    return [word[:_STEM_CHARS] if word.isalpha() else word for word in _WORD.findall(text.lower())]
