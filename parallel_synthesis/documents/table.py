"""A table inside a document, as Markdown."""

from collections.abc import Iterable

_LONGEST_REPEATED_CHARS = 40


def render_table(rows: Iterable[Iterable[str | None]]) -> str:
    cells = [[_one_line(cell or "") for cell in row] for row in rows]
    for row in cells:
        if len(row) > 1 and all(text == covered_by(row[0]) for text in row[1:]):
            row[1:] = [""] * (len(row) - 1)  # a title across the table labels no column
    if cells:
        cells.insert(1, ["---"] * len(cells[0]))
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def covered_by(text: str) -> str:
    """What stands in the further rows and columns of a merged cell: its label, marked so that none counts it twice."""
    if not text.strip():
        return ""
    return f"{text} (merged)" if len(text) <= _LONGEST_REPEATED_CHARS else "(merged)"


def _one_line(cell: str) -> str:
    lines = (" ".join(line.split()) for line in cell.splitlines())
    return "<br>".join(filter(None, lines)).replace("|", "\\|")
