"""A table inside a document, as Markdown."""

from collections.abc import Iterable


def render_table(rows: Iterable[Iterable[str | None]]) -> str:
    cells = [[" ".join((cell or "").split()).replace("|", "\\|") for cell in row] for row in rows]
    if cells:
        cells.insert(1, ["---"] * len(cells[0]))
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)
