"""A grid as text, Markdown, CSV or LaTeX. Names and settings come from users, and stay text in each."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from rich.cells import cell_len

from parallel_synthesis.analysis.grids import Column, Figure, Grid, Share
from parallel_synthesis.system.terminal import printable

TableFormat = Literal["text", "markdown", "csv", "latex", "json"]

_LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    # At the start of a row, these would be read as part of the \\ before it.
    "[": "{[}",
    "*": "{*}",
}
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_FORMULA_START = tuple("=+-@")


def typeset(grid: Grid, table_format: TableFormat) -> str:
    return {"text": _text, "markdown": _markdown, "csv": _csv, "latex": _latex}[table_format](grid)


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """A text that a spreadsheet would run as a formula gets an apostrophe in front."""
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return output.getvalue()


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = _one_line(cell)
    return f"'{text}" if text.startswith(_FORMULA_START) and not re.fullmatch(r"-[\d.]*", text) else text


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def _rows(grid: Grid, escape: Callable[[str], str]) -> list[tuple[str, ...]]:
    columns = ([c.heading, *(cell if isinstance(cell, str) else cell.shown for cell in c.cells)] for c in grid.columns)
    return list(zip(*([escape(_one_line(cell)) for cell in column] for column in columns), strict=True))


def _is_text(column: Column) -> bool:
    return isinstance(column.cells[0], str)


def _text(grid: Grid) -> str:
    """Never cut to the terminal's width, which would drop digits."""
    rows = _rows(grid, str)
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, tuple("-" * width for width in widths))

    def padded(cell: str, width: int, column: Column) -> str:
        gap = " " * (width - cell_len(cell))
        return cell + gap if _is_text(column) else gap + cell

    return "\n".join(
        [*("  ".join(map(padded, row, widths, grid.columns)) for row in rows), "", *map(_one_line, grid.notes)]
    )


def _markdown(grid: Grid) -> str:
    def escape(text: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", text)

    rows = _rows(grid, escape)
    rows.insert(1, tuple("---" if _is_text(column) else "---:" for column in grid.columns))
    return "\n\n".join(
        ["\n".join(f"| {' | '.join(row)} |" for row in rows), *(escape(_one_line(n)) for n in grid.notes)]
    )


def _latex(grid: Grid) -> str:
    """It needs the booktabs package."""
    heading, *rows = (
        " & ".join(row) + r" \\" for row in _rows(grid, lambda text: text.translate(str.maketrans(_LATEX)))
    )
    alignment = "".join("l" if _is_text(column) else "r" for column in grid.columns)
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", heading, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}", *(f"% {_one_line(note)}" for note in grid.notes)])


def _csv(grid: Grid) -> str:
    columns = [part for column in grid.columns for part in _unrounded(column)]
    return csv_text(zip(*columns, strict=True)).removesuffix("\n")


def _unrounded(column: Column) -> Iterator[list[object]]:
    yield [column.name, *(cell.value if isinstance(cell, Figure | Share) else cell for cell in column.cells)]
    intervals = [cell.interval or (None, None) for cell in column.cells if isinstance(cell, Share)]
    for side, name in enumerate(("low", "high") if intervals else ()):
        yield [f"{column.name}_{name}", *(interval[side] for interval in intervals)]
