"""A spreadsheet as text, whatever its format."""

import colorsys
import datetime
import re
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import groupby
from operator import attrgetter

from openpyxl.styles.numbers import is_date_format, is_timedelta_format
from openpyxl.utils import get_column_letter
from openpyxl.utils.datetime import WINDOWS_EPOCH, from_excel

_PADDED = re.compile(r"0[0\- ]*0")
_CURRENCY = re.compile(r"[$€£¥]")
_LITERALS = re.compile(r'"[^"]*"|\\.|\[[^]]*\]')
# Such as 0.0" kg". After a comma it would belong to a value shown in thousands.
_UNIT = re.compile(r'(?:[0#?]|General)((?:"[^"]*"|\\.| )+)$')
_MOST_DAYS_AS_HOURS = 1000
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
    hidden_rows: set[int] = field(default_factory=set)
    hidden_columns: set[int] = field(default_factory=set)
    remarks: list[tuple[int, int, str]] = field(default_factory=list)
    """Comments and links, each with the row and column of its cell."""
    extras: list[str] = field(default_factory=list)
    """What lies over or around the cells: text boxes, charts, pictures, headers."""

    @property
    def title(self) -> str:
        rows = max((cell.row for cell in self.cells), default=0)
        columns = max((cell.column for cell in self.cells), default=0)
        return f'"{self.name}" ({rows} rows x {columns} columns{", hidden" if self.hidden else ""})'


@dataclass(frozen=True)
class _Guise:
    is_date: bool
    is_duration: bool
    is_clock: bool
    is_percent: bool
    padding: str
    currency: str
    unit: str


def render(sheets: list[Sheet]) -> str:
    # Listed first, since a later sheet may be many pages away.
    lines = ["Sheets: " + ", ".join(sheet.title for sheet in sheets)] if len(sheets) > 1 else []
    for sheet in sheets:
        lines.append(f"Sheet {sheet.title}")
        if sheet.merged:
            lines.append(f"Merged: {', '.join(sheet.merged)}")
        lines += [*sheet.extras, *_rows(sheet)]
    return "\n".join(lines)


@lru_cache(maxsize=8192)  # dates are slow to work out, and often repeat
def show_number(number: str | float, number_format: str, epoch: datetime.datetime = WINDOWS_EPOCH) -> str:
    """A number as Excel stores it, which its format may make a date or a duration."""
    value = int(number) if isinstance(number, str) and number.lstrip("-").isdigit() else float(number)
    guise = _guise(number_format)
    if not guise.is_date:
        return _show_quantity(value, guise)
    try:
        if guise.is_duration or (guise.is_clock and not 0 <= value < 1 and value < _MOST_DAYS_AS_HOURS):
            return show_value(datetime.timedelta(days=value), "")
        return show_value(from_excel(value, epoch), "")
    except (OverflowError, ValueError):
        return f"{value:.15g}"


def show_value(value: object, number_format: str) -> str:
    """The value in full, in the guise that its format gives it."""
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds()), 3), 60)
        sign = "-" if value.days < 0 else ""
        return f"{sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _show_quantity(value, _guise(number_format))
    return "" if value is None else str(value).replace("\r\n", "\n").replace("\n", "\\n")


def colour_name(rgb: str) -> str:
    """Questions say "the green cells", not a code."""
    hue, lightness, saturation = colorsys.rgb_to_hls(*(byte / 255 for byte in bytes.fromhex(rgb)))
    if lightness > 0.97 or lightness < 0.08:
        return "white" if lightness > 0.5 else "black"
    name = "grey" if saturation < 0.15 else next((_HUES[end] for end in _HUES if hue * 360 < end), "red")
    return f"light {name}" if lightness > 0.75 else f"dark {name}" if lightness < 0.25 else name


def address(row: int, column: int) -> str:
    return f"{get_column_letter(column)}{row}"


@cache
def _guise(number_format: str) -> _Guise:
    codes = _LITERALS.sub("", number_format).lower()
    pattern = number_format.replace("\\", "")
    currency = _CURRENCY.search(number_format.replace("[$", "["))
    unit = None if currency or ";" in codes else _UNIT.search(number_format)
    is_duration = is_timedelta_format(number_format)
    return _Guise(
        is_date=is_duration or is_date_format(number_format),
        is_duration=is_duration,
        is_clock=":" in codes and not re.search("[yd]", codes),
        is_percent="%" in codes,
        padding=pattern if _PADDED.fullmatch(pattern) else "",
        currency=currency[0] if currency else "",
        unit=re.sub(r'["\\]', "", unit[1]).rstrip() if unit else "",
    )


def _show_quantity(value: float, guise: _Guise) -> str:
    if guise.padding and value >= 0 and value % 1 == 0:
        digits = list(str(int(value)).zfill(guise.padding.count("0")))
        shown = [digits.pop() if mark == "0" else mark for mark in reversed(guise.padding)]
        return "".join(digits + shown[::-1])
    if guise.is_percent:
        return f"{value * 100:.15g}%"
    return f"{guise.currency}{value if isinstance(value, int) else format(value, '.15g')}{guise.unit}"


@cache
def _fill_label(rgb: str) -> str:
    return f"[fill {colour_name(rgb)} #{rgb}]"


def _with_remarks(sheet: Sheet) -> list[Cell]:
    cells = {(cell.row, cell.column): cell for cell in sheet.cells}
    for row, column, remark in sheet.remarks:
        cell = cells.get((row, column)) or Cell(row, column, "")
        cells[row, column] = Cell(row, column, f"{cell.text} {remark}".strip(), cell.fill)
    return [cells[place] for place in sorted(cells)]


def _rows(sheet: Sheet) -> list[str]:
    lines = []
    for row, cells in groupby(_with_remarks(sheet) if sheet.remarks else sheet.cells, attrgetter("row")):
        shown = []
        for cell in cells:
            text = (f"{cell.text} {_fill_label(cell.fill)}" if cell.fill else cell.text).strip()
            hidden = " [hidden column]" if cell.column in sheet.hidden_columns else ""
            shown.append(f"{get_column_letter(cell.column)}{row}: {text}{hidden}")
        lines.append(("[hidden row] " if row in sheet.hidden_rows else "") + " | ".join(shown))
    return lines
