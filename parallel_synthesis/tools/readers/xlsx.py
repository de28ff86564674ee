"""Excel workbooks."""

import colorsys
import re
import zipfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from openpyxl import load_workbook
from openpyxl.writer.theme import theme_xml

from parallel_synthesis.tools.readers.archive import check_office_file
from parallel_synthesis.tools.readers.sheet import Cell, Sheet, render, show_value

_DRAWING = "{http://schemas.openxmlformats.org/drawingml/2006/main}"
# Cells count the theme's colours in this order, which swaps the first two pairs of the theme file.
_THEME_ORDER = ("lt1", "dk1", "lt2", "dk2", *(f"accent{n}" for n in range(1, 7)), "hlink", "folHlink")
_MERGE = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z0-9:]+)"')
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")


def read(path: Path) -> str:
    check_office_file(path)
    # Read-only mode streams, and never expands a merged range into cells.
    with path.open("rb") as for_values, path.open("rb") as for_formulas, zipfile.ZipFile(path) as package:
        book = load_workbook(for_values, read_only=True, data_only=True)
        palette, formulas, sheets = _Palette(book, package), None, []
        for worksheet in book.worksheets:
            source = package.read(worksheet._worksheet_path)
            sheet = Sheet(worksheet.title, worksheet.sheet_state != "visible")
            sheet.merged = [found.decode() for found in _MERGE.findall(source)]
            written = {}
            if _FORMULA.search(source):
                formulas = formulas or load_workbook(for_formulas, read_only=True)
                written = {(c.row, c.column): c.value for c in _cells(formulas[sheet.name]) if c.data_type == "f"}
            for cell in _cells(worksheet):
                text = show_value(cell.value, cell.number_format or "")
                # A formula's empty result is stored as a string.
                if not text and cell.data_type != "str" and (formula := written.get((cell.row, cell.column))):
                    text = f"{getattr(formula, 'text', formula)} (formula with no stored value)"
                if (fill := palette.fill_of(cell)) or text.strip():
                    sheet.cells.append(Cell(cell.row, cell.column, text, fill))
            sheets.append(sheet)
    return render(sheets)


def _cells(worksheet: Any) -> Any:
    worksheet.reset_dimensions()  # some programs write a wrong size, which would hide cells
    return (cell for row in worksheet.iter_rows() for cell in row if hasattr(cell, "row"))


class _Palette:
    def __init__(self, book: Any, package: zipfile.ZipFile) -> None:
        themes = [name for name in package.namelist() if name.startswith("xl/theme/") and name.endswith(".xml")]
        theme = ElementTree.fromstring(package.read(min(themes)) if themes else theme_xml)
        colours = [theme.find(f".//{_DRAWING}clrScheme/{_DRAWING}{name}/*") for name in _THEME_ORDER]
        self._theme = [None if c is None else c.get("lastClr") or c.get("val") for c in colours]
        self._indexed = book._colors
        self._known: dict[int, str | None] = {}

    def fill_of(self, cell: Any) -> str | None:
        number = cell.style_array.fillId
        if number not in self._known:
            has_pattern = getattr(cell.fill, "patternType", None) not in (None, "none")
            stops = getattr(cell.fill, "stop", None)
            colour = cell.fill.fgColor if has_pattern else stops[0].color if stops else None
            self._known[number] = None if colour is None else self._resolve(colour)
        return self._known[number]

    def _resolve(self, colour: Any) -> str | None:
        table = {"theme": self._theme, "indexed": self._indexed}.get(colour.type)
        rgb = colour.value if table is None else table[colour.value] if colour.value < len(table) else None
        if not isinstance(rgb, str):
            return None
        hue, lightness, saturation = colorsys.rgb_to_hls(*(byte / 255 for byte in bytes.fromhex(rgb[-6:])))
        lightness += colour.tint * (1 - lightness if colour.tint > 0 else lightness)
        return bytes(round(part * 255) for part in colorsys.hls_to_rgb(hue, lightness, saturation)).hex().upper()
