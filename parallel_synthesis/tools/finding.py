"""The places in a long text where a phrase occurs."""

import bisect
import re
import unicodedata
from itertools import islice

from parallel_synthesis.tools.paging import page_bounds, show_page

_AROUND_CHARS = 300
_MOST_MATCHES = 1000
_PIECE = re.compile(r"[^\W_]+|[^\s*_~`\[\]\\|]")
# Markdown that a reader would not see between two words: a link's address, emphasis, a mark, or a table's rule.
_MARKUP = r"(?:\]\((?:[^()\n]|\([^()\n]{0,200}\)){0,1000}+\)|</?[a-z]{2,6}>|[\s*_~`\[\]\\|]){0,40}+"
_ALIKE = ("'\u2018\u2019", '"\u201c\u201d', "-\u2010\u2011\u2013\u2014\u2212")


def show_matches(text: str, phrase: str, page: int, max_chars: int, tool: str) -> str:
    """Each match in its surroundings, under the number of the page that it is on. Letter case does not matter."""
    pattern = _MARKUP.join(map(_either_form, _PIECE.findall(unicodedata.normalize("NFC", phrase)))) or re.escape(phrase)
    matches = list(islice(re.finditer(pattern, text, re.IGNORECASE), _MOST_MATCHES))
    page_starts = [start for start, _ in page_bounds(text, max_chars)]
    if len(page_starts) == 1:
        return text.rstrip() if matches else f'["{phrase}" does not occur. This is the whole text.]\n{text.rstrip()}'
    if not matches:
        return f'["{phrase}" does not occur in its {len(page_starts)} pages. Try fewer or other words.]'
    parts: list[str] = []
    shown_to = 0
    for match in matches:
        start, end = max(match.start() - _AROUND_CHARS, shown_to), match.end() + _AROUND_CHARS
        if start > shown_to or not parts:
            parts.append(f"\n\n[From page {bisect.bisect_right(page_starts, match.start())}]\n")
        parts.append(text[start:end])
        shown_to = end
    count = f"{len(matches)}{' or more' if len(matches) == _MOST_MATCHES else ''}"
    return f'[Matches of "{phrase}": {count}.]\n{show_page("".join(parts).strip(), page, max_chars, tool)}'


def _either_form(piece: str) -> str:
    """A word may be broken at the end of a line."""
    alike = (f"[{re.escape(forms)}]" for forms in _ALIKE if piece in forms)
    return next(alike, ("(?:-(?:\n| |<br>))?" if piece.isalpha() else "").join(map(re.escape, piece)))
