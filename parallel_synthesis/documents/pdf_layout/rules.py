"""The grids that a page's rules and shading make."""

from collections import defaultdict
from itertools import pairwise
from typing import Any

from pdfplumber.table import merge_edges
from pdfplumber.utils import obj_to_edges

from parallel_synthesis.documents.pdf_layout.glyphs import Box, box_of

THICKEST_STROKE_POINTS = 3
_SLACK = 3

Shape = dict[str, Any]


def is_stroke(shape: Shape) -> bool:
    return bool(min(shape["width"], shape["height"]) < THICKEST_STROKE_POINTS)


def find_grids(page: Any) -> list[Any]:
    """Shading parts cells too, unless it lies inside a ruled one."""
    masks = [image | {"object_type": "rect"} for image in page.images if image.get("imagemask") and is_stroke(image)]
    shading = [rect for rect in page.rects if not (rect["stroke"] or is_stroke(rect))]
    rules = [*page.lines, *page.curves, *masks, *(rect for rect in page.rects if rect["stroke"] or is_stroke(rect))]
    ruled = _grids(page, rules)
    cells = [cell for grid in ruled for cell in grid.cells]
    loose = [rect for rect in shading if not any(_holds(cell, box_of(rect)) for cell in cells)]
    return _grids(page, rules + loose) if loose else ruled


def _holds(outer: Box, inner: Box) -> bool:
    return all((inner[side] - outer[side]) * sign > -_SLACK for side, sign in enumerate((1, 1, -1, -1)))


def _grids(page: Any, shapes: list[Shape]) -> list[Any]:
    """Each drawing by itself, since pdfplumber would snap a table's rules to the ticks of a chart below it."""
    edges = [edge for shape in shapes for edge in obj_to_edges(shape)]
    drawings = (part for band in _parts(edges, "top", "bottom") for part in _parts(band, "x0", "x1"))
    return [grid for drawing in drawings for grid in _grids_of(page, drawing)]


def _parts(edges: list[Shape], start: str, end: str) -> list[list[Shape]]:
    parts: list[list[Shape]] = []
    reach = float("-inf")
    for edge in sorted(edges, key=lambda edge: edge[start]):
        if edge[start] > reach + 2 * _SLACK:
            parts.append([])
        parts[-1].append(edge)
        reach = max(reach, edge[end])
    return parts


def _grids_of(page: Any, edges: list[Shape]) -> list[Any]:
    across = [edge for edge in edges if edge["orientation"] == "h" and edge["width"] >= 1]
    upright = [edge for edge in edges if edge["orientation"] == "v" and edge["height"] >= 1]
    if len(across) < 2 or not upright:
        return []
    for top, bottom, left, right in _open_bands(across, upright):
        shape = {"x0": left, "x1": right, "top": top, "bottom": bottom, "width": right - left, "height": bottom - top}
        frame = obj_to_edges(shape | {"object_type": "rect", "y0": 0, "y1": 0, "doctop": top})
        across, upright = across + frame, upright + frame
    strategies = {"horizontal_strategy": "explicit", "vertical_strategy": "explicit"}
    lines = {"explicit_horizontal_lines": across, "explicit_vertical_lines": upright}
    return list(page.find_tables(strategies | lines)) if len(upright) > 1 else []


def _open_bands(across: list[Shape], upright: list[Shape]) -> list[Box]:
    """Rows that have rules between their columns, and may lack those around them. Outer cells would not be found."""
    bands: list[tuple[float, float, float, float]] = []
    uprights = [edge for edge in merge_edges(upright, 1, 1, _SLACK, _SLACK) if edge["height"] > 5]
    rules: dict[tuple[int, int], list[float]] = defaultdict(list)
    for edge in merge_edges(across, 1, 1, _SLACK, _SLACK):
        rules[round(edge["x0"]), round(edge["x1"])].append(edge["top"])
    for (left, right), heights in rules.items():
        inner = [edge for edge in uprights if left + 5 < edge["x0"] < right - 5]
        first, last = min(heights), max(heights)
        # Uprights may stand out above the first rule, or below the last.
        above = [edge["top"] for edge in inner if edge["top"] < first - 5 and edge["bottom"] > first - _SLACK]
        below = [edge["bottom"] for edge in inner if edge["bottom"] > last + 5 and edge["top"] < last + _SLACK]
        ends = [*sorted(above)[:1], *sorted(below)[-1:]] if len(heights) > 1 else []
        ends = [y for y in ends if not any(abs(y - other) < _SLACK for tops in rules.values() for other in tops)]
        for top, bottom in pairwise(sorted([*heights, *ends])):
            if any(edge["top"] < top + _SLACK and edge["bottom"] > bottom - _SLACK for edge in inner):
                bands.append((top, bottom, left, right))
    return bands
