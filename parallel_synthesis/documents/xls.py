"""Excel's older, binary workbooks."""

import io
from pathlib import Path
from typing import Any

import xlrd
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH

from parallel_synthesis.documents.formats import NEEDS_PASSWORD
from parallel_synthesis.documents.gallery import Gallery
from parallel_synthesis.documents.marks import Mark, aside, comment, marked, tidy
from parallel_synthesis.documents.office.binary_excel import extras_by_sheet
from parallel_synthesis.documents.office.cell_values import NOT_AMONG_VALUES, sheets_of_values
from parallel_synthesis.documents.sheet import Cell, Sheet, render, show_number, show_value
from parallel_synthesis.documents.symbols import as_drawn
from parallel_synthesis.errors import ToolError

_SHIFTS: dict[int, Mark] = {1: "sup", 2: "sub"}


def read(path: Path, gallery: Gallery | None = None) -> str:
    notes = []
    try:
        book = xlrd.open_workbook(
            path, formatting_info=True, ragged_rows=True, ignore_workbook_corruption=True, logfile=io.StringIO()
        )
        sheets = [_sheet(book, worksheet) for worksheet in book.sheets()]
    except Exception as error:  # xlrd alone gives the formatting, but it stops at odd records that Excel passes over
        if str(error) == "Workbook is encrypted":
            raise ToolError(NEEDS_PASSWORD) from error
        sheets, notes = sheets_of_values(path), [aside("Not shown for this file", NOT_AMONG_VALUES)]
    extras = extras_by_sheet(path, gallery or Gallery())
    for sheet in sheets:
        sheet.extras = extras.pop(sheet.name, [])
    sheets += [Sheet(name, False, extras=lines) for name, lines in extras.items() if lines]
    return "\n".join([*notes, render(sheets)])


def _sheet(book: Any, worksheet: Any) -> Sheet:
    sheet = Sheet(worksheet.name, bool(worksheet.visibility))
    sheet.merged = [
        f"{xlrd.cellname(top, left)}:{xlrd.cellname(bottom - 1, right - 1)}"
        for top, bottom, left, right in worksheet.merged_cells
    ]
    sheet.hidden_rows = {row + 1 for row, facts in worksheet.rowinfo_map.items() if facts.hidden}
    sheet.hidden_columns = {column + 1 for column, facts in worksheet.colinfo_map.items() if facts.hidden}
    for link in worksheet.hyperlink_list:
        sheet.remarks.append((link.frowx + 1, link.fcolx + 1, aside("link", str(link.url_or_path or link.textmark))))
    for note in worksheet.cell_note_map.values():
        sheet.remarks.append((note.rowx + 1, note.colx + 1, comment(note.author.strip(), note.text)))
    for row in range(worksheet.nrows):
        for column, cell in enumerate(worksheet.row(row)):
            style = book.xf_list[cell.xf_index]
            rgb = style.background.fill_pattern and book.colour_map.get(style.background.pattern_colour_index)
            runs = [(0, style.font_index), *worksheet.rich_text_runlist_map.get((row, column), [])]
            text = _with_marks(book, _text(book, cell, book.format_map[style.format_key].format_str), runs)
            if rgb or text.strip():
                sheet.cells.append(Cell(row + 1, column + 1, text, bytes(rgb).hex().upper() if rgb else None))
    return sheet


def _text(book: Any, cell: Any, number_format: str | None) -> str:
    if cell.ctype in (xlrd.XL_CELL_DATE, xlrd.XL_CELL_NUMBER):
        usual = "yyyy-mm-dd" if cell.ctype == xlrd.XL_CELL_DATE else "General"
        return show_number(cell.value, number_format or usual, MAC_EPOCH if book.datemode else WINDOWS_EPOCH)
    if cell.ctype == xlrd.XL_CELL_BOOLEAN:
        return show_value(bool(cell.value), "")
    if cell.ctype == xlrd.XL_CELL_TEXT and not cell.value:
        return "(formula with an empty or no stored value)"  # xlrd does not give the formula itself
    return xlrd.error_text_from_code[cell.value] if cell.ctype == xlrd.XL_CELL_ERROR else cell.value


def _with_marks(book: Any, text: str, runs: list[tuple[int, int]]) -> str:
    """Each run is where a font starts, and its number."""
    parts = []
    for (start, number), (end, _) in zip(runs, [*runs[1:], (len(text), 0)], strict=True):
        font = book.font_list[number if number < len(book.font_list) else 0]
        part = as_drawn(text[start:end], font.name)
        part = marked(part, _SHIFTS[font.escapement]) if font.escapement in _SHIFTS else part
        parts.append(marked(part, "struck") if font.struck_out else part)
    return show_value(tidy("".join(parts)), "")
