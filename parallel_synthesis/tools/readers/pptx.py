"""PowerPoint decks, slide by slide."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pptx import Presentation
from pptx.shapes.group import GroupShape
from pptx.shapes.picture import Picture

from parallel_synthesis.tools.readers.archive import check_office_file
from parallel_synthesis.tools.readers.table import render_table


def read(path: Path) -> str:
    check_office_file(path)
    slides = Presentation(str(path)).slides
    lines = []
    for number, slide in enumerate(slides, 1):
        lines += [f"## Slide {number} of {len(slides)}", *_shapes(slide.shapes)]
        notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
        if notes is not None and notes.text.strip():
            lines.append(f"Notes: {notes.text}")
    return "\n".join(lines).replace("\v", "\n")


def _shapes(shapes: Any) -> Iterator[str]:
    for shape in shapes:
        if isinstance(shape, GroupShape):
            yield from _shapes(shape.shapes)
        elif isinstance(shape, Picture):
            yield "[picture]"
        elif getattr(shape, "has_table", False):
            yield render_table([cell.text for cell in row.cells] for row in shape.table.rows)
        elif getattr(shape, "has_chart", False):
            for plot in shape.chart.plots:
                series = [[one.name, *map(str, one.values)] for one in plot.series]
                yield render_table([["Chart", *map(str, plot.categories)], *series])
        elif shape.has_text_frame and shape.text_frame.text.strip():
            yield shape.text_frame.text
