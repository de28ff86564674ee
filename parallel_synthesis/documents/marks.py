"""How every reader writes the marks that change a text's meaning."""

import re
from typing import Literal

from parallel_synthesis.documents.symbols import PRIVATE_USE, UNKNOWN_SIGN

Mark = Literal["sup", "sub", "struck", "del", "ins", "hidden"]

# Editors cut one marked phrase into many runs.
_REOPENED = re.compile(r"</(sup|sub|del|ins|hidden)>( *)<\1>|(?<=[^~\s])~~( *)~~(?=[^~\s])")
_PLAIN_CHARACTERS = str.maketrans({"\u00ad": None, "\u200b": None, "\ufeff": None, "\u2011": "-", "\u2010": "-"})
_PLAIN_CHARACTERS |= dict.fromkeys(PRIVATE_USE, UNKNOWN_SIGN)
_ROMAN = tuple(
    zip((1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1), "m cm d cd c xc l xl x ix v iv i".split(), strict=True)
)
_LARGEST_ROMAN = 3999


def delimiters(mark: Mark) -> tuple[str, str]:
    return ("~~", "~~") if mark == "struck" else (f"<{mark}>", f"</{mark}>")


def marked(text: str, *marks: Mark) -> str:
    for mark in marks:
        text = enclosed(text, *delimiters(mark))
    return text


def enclosed(text: str, opening: str, closing: str) -> str:
    """Spaces at either end stay outside."""
    core = text.strip()
    return text.replace(core, f"{opening}{core}{closing}", 1) if core else text


def aside(label: str, text: str = "") -> str:
    """Something that stands beside the text, on one line."""
    return f"[{label}: {' '.join(text.split())}]" if text.strip() else f"[{label}]"


def comment(author: str | None, text: str) -> str:
    return aside(f"Comment by {author}" if author else "Comment", text)


def tick_box(is_ticked: bool) -> str:
    return "☒" if is_ticked else "☐"


def list_number(family: str, number: int) -> str:
    if family == "bullet":
        return "-"
    if family == "decimal" or not 0 < number <= _LARGEST_ROMAN:
        return f"{number}."
    if family.endswith("alpha"):
        label = chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26)
    else:
        label = ""
        for value, letters in _ROMAN:
            count, number = divmod(number, value)
            label += letters * count
    return f"{label.upper() if family.startswith('upper') else label}."


def tidy(text: str) -> str:
    """With neighbouring marks joined, and without the invisible characters that would hide a word from a search."""
    return _REOPENED.sub(lambda found: found[2] or found[3] or "", text.translate(_PLAIN_CHARACTERS))
