"""A spreadsheet as text, for both of Excel's formats."""

import colorsys
import datetime
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from openpyxl.utils import get_column_letter

_PADDED = re.compile(r"0[0\- ]*0")
_CURRENCY = re.compile(r"[$€£¥]")
# By the degree at which each hue ends.
_HUES = {15: "red", 45: "orange", 70: "yellow", 170: "green", 195: "cyan", 255: "blue", 290: "purple", 340: "pink"}


@dataclass(slots=True)
class Cell:
    row: int
    column: int
    text: str
    fill: str | None = None
    """RRGGBB."""


@dataclass
class Sheet:
    name: str
    hidden: bool
    cells: list[Cell] = field(default_factory=list)
    """Row by row; only those with text or a fill."""
    merged: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        rows = max((cell.row for cell in self.cells), default=0)
        columns = max((cell.column for cell in self.cells), default=0)
        return f'"{self.name}" ({rows} rows x {columns} columns{", hidden" if self.hidden else ""})'


def render(sheets: list[Sheet]) -> str:
    # Listed first, since a later sheet may be many pages away.
    lines = ["Sheets: " + ", ".join(sheet.title for sheet in sheets)] if len(sheets) > 1 else []
    for sheet in sheets:
        lines.append(f"Sheet {sheet.title}")
        if sheet.merged:
            lines.append(f"Merged: {', '.join(sheet.merged)}")
        lines += _rows(sheet.cells)
    return "\n".join(lines)


def show_value(value: object, number_format: str) -> str:
    """The value in full, in the guise that its format gives it."""
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, bool):
        return str(value).upper()
    if not isinstance(value, int | float):
        return "" if value is None else str(value).replace("\n", "\\n")
    if number_format == "General" and isinstance(value, int):
        return str(value)
    if _PADDED.fullmatch(pattern := number_format.replace("\\", "")) and value == int(value) >= 0:
        digits = list(str(int(value)).zfill(pattern.count("0")))
        shown = [digits.pop() if mark == "0" else mark for mark in reversed(pattern)]
        return "".join(digits + shown[::-1])
    if "%" in re.sub(r'"[^"]*"|\\.', "", number_format):
        return f"{value * 100:.15g}%"
    currency = _CURRENCY.search(number_format.replace("[$", "["))
    return f"{currency[0] if currency else ''}{value if isinstance(value, int) else format(value, '.15g')}"


def colour_name(rgb: str) -> str:
    """Questions say "the green cells", not a code."""
    hue, lightness, saturation = colorsys.rgb_to_hls(*(byte / 255 for byte in bytes.fromhex(rgb)))
    if lightness > 0.97 or lightness < 0.08:
        return "white" if lightness > 0.5 else "black"
    name = "grey" if saturation < 0.15 else next((_HUES[end] for end in _HUES if hue * 360 < end), "red")
    return f"light {name}" if lightness > 0.75 else f"dark {name}" if lightness < 0.25 else name


def _rows(cells: Iterable[Cell]) -> list[str]:
    rows: dict[int, list[str]] = {}
    for cell in cells:
        fill = f"[fill {colour_name(cell.fill)} #{cell.fill}]" if cell.fill else ""
        shown = f"{cell.text} {fill}".strip()
        rows.setdefault(cell.row, []).append(f"{get_column_letter(cell.column)}{cell.row}: {shown}")
    return [" | ".join(row) for row in rows.values()]
