"""The terminal, and outside text on it."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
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


@contextmanager
def counting(unit: str, total: int, done: int = 0, *, visible: bool = True) -> Iterator[Callable[[str], None]]:
    """A progress bar. Yields what to call after each unit, with a note. A log file gets a line at every tenth."""
    note_column = progress.TextColumn("{task.description}", markup=False)
    columns = progress.MofNCompleteColumn(), progress.BarColumn(30), progress.TimeRemainingColumn(), note_column
    is_live = visible and console.is_terminal
    with progress.Progress(*columns, console=console, transient=True, refresh_per_second=2, disable=not is_live) as bar:
        task = bar.add_task("", total=total, completed=done)

        def advance(note: str) -> None:
            bar.update(task, advance=1, description=note)
            count = int(bar.tasks[0].completed)
            if visible and not is_live and count % max(total // 10, 1) == 0:
                say(f"{unit} {count}/{total} {note}".rstrip())

        yield advance
