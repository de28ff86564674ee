"""What the styles of an Excel workbook mean for a reader: number formats, fills and marks."""

import colorsys
import re
from dataclasses import dataclass

from lxml import etree
from openpyxl.styles.colors import COLOR_INDEX
from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.writer.theme import theme_xml

from parallel_synthesis.documents.marks import Mark, marked
from parallel_synthesis.documents.office.package import Element, attribute, is_switched_on, name_of
from parallel_synthesis.documents.symbols import as_drawn

# Cells count the theme's colours in this order, which swaps the first two pairs of the theme file.
_THEME_ORDER = ("lt1", "dk1", "lt2", "dk2", *(f"accent{n}" for n in range(1, 7)), "hlink", "folHlink")
# East Asian editions of Excel have built-in formats of their own.
_FORMATS = BUILTIN_FORMATS | dict.fromkeys([*range(27, 37), *range(50, 59)], "yyyy-mm-dd")
_SHIFTS: dict[str, Mark] = {"superscript": "sup", "subscript": "sub"}
_ESCAPED = re.compile("_x([0-9A-Fa-f]{4})_")


@dataclass(frozen=True)
class CellStyle:
    number_format: str = "General"
    fill: str | None = None
    marks: tuple[Mark, ...] = ()
    font: str = ""


def cell_styles(styles: Element, theme: Element) -> dict[str, CellStyle]:
    """By the number that a cell gives for its style, as it is written there."""
    formats = _FORMATS | {int(f.get("numFmtId")): f.get("formatCode", "") for f in styles.iterfind("{*}numFmts/*")}
    palette = _Palette(styles, theme)
    fills = {str(number): palette.fill(fill) for number, fill in enumerate(styles.iterfind("{*}fills/*"))}
    fonts = {str(number): font for number, font in enumerate(styles.iterfind("{*}fonts/*"))}
    known = {}
    for number, entry in enumerate(styles.iterfind("{*}cellXfs/*")):
        font = fonts.get(entry.get("fontId"))
        known[str(number)] = CellStyle(
            formats.get(int(entry.get("numFmtId") or 0), "General"),
            fills.get(entry.get("fillId")),
            _marks(font),
            "" if font is None else attribute(font.find("{*}name"), "val"),
        )
    return known


def rich_text(item: Element) -> str:
    """A shared string, an inline string or a comment, without the reading aids of Japanese."""
    parts = []
    for child in item[:]:
        if child.tag.endswith("t"):
            parts.append(child.text or "")
        elif name_of(child) == "r":
            font = child.find("{*}rPr")
            name = "" if font is None else attribute(font.find("{*}rFont"), "val")
            parts.append(marked(as_drawn(child.findtext("{*}t", ""), name), *_marks(font)))
    return unescaped("".join(parts))


def unescaped(text: str) -> str:
    return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), text).replace("\r", "") if "_x" in text else text


def _marks(font: Element | None) -> tuple[Mark, ...]:
    if font is None:
        return ()
    shift = _SHIFTS.get(attribute(font.find("{*}vertAlign"), "val"))
    marks: tuple[Mark, ...] = (shift,) if shift else ()
    return (*marks, "struck") if is_switched_on(font.find("{*}strike")) else marks


class _Palette:
    def __init__(self, styles: Element, theme: Element) -> None:
        theme = theme if len(theme) else etree.fromstring(theme_xml.encode())
        colours = [theme.find(f".//{{*}}clrScheme/{{*}}{name}/*") for name in _THEME_ORDER]
        self._theme = [attribute(colour, "lastClr") or attribute(colour, "val") for colour in colours]
        self._indexed = [c.get("rgb", "") for c in styles.iterfind(".//{*}indexedColors/*")] or list(COLOR_INDEX)

    def fill(self, fill: Element) -> str | None:
        has_pattern = attribute(fill.find("{*}patternFill"), "patternType", "none") != "none"
        colour = fill.find("{*}patternFill/{*}fgColor" if has_pattern else "{*}gradientFill/{*}stop/{*}color")
        return None if colour is None else self._resolve(colour)

    def _resolve(self, colour: Element) -> str | None:
        rgb = colour.get("rgb", "")
        for name, table in (("theme", self._theme), ("indexed", self._indexed)):
            if not rgb and colour.get(name, "").isdigit() and int(colour.get(name)) < len(table):
                rgb = table[int(colour.get(name))]
        if not re.fullmatch("[0-9A-Fa-f]{6}", rgb[-6:]):
            return None
        hue, lightness, saturation = colorsys.rgb_to_hls(*(byte / 255 for byte in bytes.fromhex(rgb[-6:])))
        tint = float(colour.get("tint") or 0)
        lightness += tint * (1 - lightness if tint > 0 else lightness)
        return bytes(round(part * 255) for part in colorsys.hls_to_rgb(hue, lightness, saturation)).hex().upper()
