"""The terminal, and outside text on it."""

import re

from rich.console import Console
from rich.text import Text

console = Console(highlight=False, markup=False, emoji=False)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Without escape sequences, with which a page or a model could rewrite the screen."""
    return _CONTROL.sub("\ufffd", text)


def literal(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def say(text: str, style: str = "") -> None:
    """Never folded, so that paths and commands can be copied."""
    console.print(literal(text, style), soft_wrap=True)
