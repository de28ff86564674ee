"""What lies over a page: the values of its form, its links and its comments. Each becomes text where it stands."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pdfminer.pdftypes import PDFStream, resolve1
from pdfminer.psparser import PSLiteral
from pdfminer.utils import apply_matrix_pt, decode_text

from parallel_synthesis.documents.marks import aside, comment, tick_box
from parallel_synthesis.documents.pdf_layout.glyphs import Box, Glyph

_DEEPEST_FIELD = 20
_BAND_POINTS = 10
_PUSH_BUTTON = 1 << 16


@dataclass(frozen=True)
class Annotation:
    kind: str
    box: Box
    text: str


def annotations_of(page: Any) -> Iterator[Annotation]:
    for entry in map(resolve1, resolve1(page.page_obj.annots) or []):
        try:
            kind = _text(entry.get("Subtype"))
            text = _field(entry) if kind == "Widget" else _link(entry) if kind == "Link" else _comment(entry, kind)
            # Marked text that runs over several lines has four corners for each.
            corners = resolve1(entry.get("QuadPoints")) if kind == "StrikeOut" else None
            areas = [corners[i : i + 8] for i in range(0, len(corners), 8)] if corners else [resolve1(entry["Rect"])]
            for number, area in enumerate(areas, 1):
                yield Annotation(kind, _box(page, area), text if number == len(areas) else "")
        except (AttributeError, KeyError, TypeError, ValueError):
            yield Annotation("", (0, 0, 0, 0), aside("An annotation that could not be read"))


def with_annotations(glyphs: list[Glyph], annotations: list[Annotation]) -> list[Glyph]:
    """Each annotation's text stands as one glyph, in the line that it is level with."""
    bands: dict[int, list[Glyph]] = defaultdict(list)
    for glyph in glyphs if annotations else ():
        bands[int(glyph.y // _BAND_POINTS)].append(glyph)
    after: dict[int | None, list[Glyph]] = defaultdict(list)
    for annotation in annotations:
        left, top, right, bottom = annotation.box
        heights = range(int(max(top, 0) // _BAND_POINTS), int(min(bottom, 20_000) // _BAND_POINTS) + 1)
        level = [glyph for band in heights for glyph in bands.get(band, ()) if top <= glyph.y <= bottom]
        covered = [glyph for glyph in level if left <= glyph.x <= right]
        for glyph in covered if annotation.kind == "StrikeOut" else ():
            glyph.is_struck = True
        if not annotation.text:
            continue
        if covered and annotation.kind != "Widget":
            if annotation.text.strip("()") not in "".join(glyph.text for glyph in covered):
                covered[-1].text += f" {annotation.text}"
            continue
        upright = (glyph for glyph in level if not glyph.angle)
        near = min(upright, key=lambda glyph: abs(glyph.x - left) + abs(glyph.y - (top + bottom) / 2), default=None)
        baseline, size = (near.baseline, near.size) if near else (bottom, 10)
        middle = (left + right) / 2, (top + bottom) / 2
        added = Glyph(annotation.text, 0, left, right, baseline, size, *middle, follows_space=True)
        after[id(near) if near else None].append(added)
    return [one for glyph in glyphs for one in (glyph, *after.get(id(glyph), ()))] + after[None]


def _box(page: Any, area: list[Any]) -> Box:
    left, bottom, right, top = page.page_obj.mediabox
    turns = {90: (0, -1, 1, 0, -bottom, right), 180: (-1, 0, 0, -1, right, top), 270: (0, 1, -1, 0, top, -left)}
    matrix = turns.get(page.rotation, (1, 0, 0, 1, -left, -bottom))
    numbers = [float(resolve1(number)) for number in area]
    points = [apply_matrix_pt(matrix, point) for point in zip(numbers[::2], numbers[1::2], strict=True)]
    xs, ys = [x + page.mediabox[0] for x, _ in points], [page.height - y + page.mediabox[1] for _, y in points]
    return min(xs), min(ys), max(xs), max(ys)


def _field(widget: dict[str, Any]) -> str:
    kind, value = _text(_inherited(widget, "FT")), _text(_inherited(widget, "V"))
    if kind == "Btn":
        if (_inherited(widget, "Ff") or 0) & _PUSH_BUTTON:
            return ""
        return tick_box((_text(widget.get("AS")) or value) not in ("", "Off"))
    # A list stores a code, and shows the label that goes with it.
    options = [resolve1(option) for option in _inherited(widget, "Opt") or []]
    labels = {_text(option[0]): _text(option[-1]) for option in options if isinstance(option, list)}
    return aside("filled in", labels.get(value, value)) if value.strip() else ""


def _link(link: dict[str, Any]) -> str:
    address = _text((resolve1(link.get("A")) or {}).get("URI"))
    return f"({address})" if address else ""


def _comment(entry: dict[str, Any], kind: str) -> str:
    if kind == "FileAttachment":
        return aside("An attached file, not shown")
    text = "" if kind == "Popup" else _text(entry.get("Contents"))
    return comment(_text(entry.get("T")), text) if text.strip() else aside("highlighted") * (kind == "Highlight")


def _inherited(field: Any, name: str) -> Any:
    for _ in range(_DEEPEST_FIELD):
        if not isinstance(field, dict) or name in field:
            break
        field = resolve1(field.get("Parent"))
    return resolve1(field.get(name)) if isinstance(field, dict) else None


def _text(value: Any) -> str:
    value = resolve1(value)
    value = value.name if isinstance(value, PSLiteral) else value.get_data() if isinstance(value, PDFStream) else value
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    if isinstance(value, bytes):
        return value[3:].decode(errors="replace") if value.startswith(b"\xef\xbb\xbf") else decode_text(value)
    return value if isinstance(value, str) else ""
