"""Puts marks back into a converted text, for the binary formats whose source cannot be edited beforehand."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from parallel_synthesis.documents.marks import aside, tidy

_CONTEXT_CHARS = 20
_MARKUP = r"(?:\]\([^)\n]*\)|\[\^\d+\]|[\s*~\[]){0,8}"
_FURTHEST_CHARS = 100_000


@dataclass(frozen=True)
class Correction:
    before: str
    """The text that leads up to it in its paragraph."""
    stored: str
    shown: str
    after: str

    @classmethod
    def within(cls, text: str, start: int, end: int, shown: str) -> "Correction":
        # Control characters end paragraphs and cells, and enclose fields.
        before = re.split("[\0-\x1f]", text[max(start - _CONTEXT_CHARS, 0) : start])[-1]
        after = re.split("[\0-\x1f]", text[end : end + _CONTEXT_CHARS])[0]
        return cls(before, text[start:end], shown, after)


def corrected(text: str, corrections: Iterable[Correction]) -> str:
    """Each is found by the words around it. One that is not found is listed at the end."""
    edits: dict[int, tuple[int, str]] = {}
    unplaced, position = [], 0
    for correction in corrections:
        pattern = re.compile(
            rf"{_loosely(correction.before)}{_MARKUP}?({_loosely(correction.stored)}){_MARKUP}{_loosely(correction.after)}"
            if (correction.before + correction.after).strip()
            else rf"(?:^|\| )[*~]*({_loosely(correction.stored)})[*~]*(?:$| \|)",
            re.MULTILINE,
        )
        nearby = pattern.finditer(text, max(position - 4 * _CONTEXT_CHARS, 0), position + _FURTHEST_CHARS)
        found = next((match for match in nearby if match.start(1) >= position), None)
        if not found and (earlier := pattern.search(text, max(position - _FURTHEST_CHARS, 0), position)):
            found = None if earlier.start(1) in edits else earlier
        if found:
            edits[found.start(1)], position = (found.end(1), correction.shown.strip()), found.end(1)
        else:
            unplaced.append(aside("Also, in the text above", correction.before + correction.shown + correction.after))
    parts, position = [], 0
    for start, (end, shown) in sorted(edits.items()):
        parts += [text[position:start], shown]
        position = max(position, end)
    return tidy("\n".join(["".join(parts) + text[position:], *unplaced]))


def _loosely(text: str) -> str:
    return _MARKUP.join(re.escape(character) for character in tidy(text) if character > " " and not character.isspace())
