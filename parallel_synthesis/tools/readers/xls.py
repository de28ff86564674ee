"""Excel's older, binary workbooks."""

from pathlib import Path
from typing import Any

import xlrd

from parallel_synthesis.tools.readers.sheet import Cell, Sheet, render, show_value


def read(path: Path) -> str:
    book = xlrd.open_workbook(path, formatting_info=True, ragged_rows=True)
    return render([_sheet(book, worksheet) for worksheet in book.sheets()])


def _sheet(book: Any, worksheet: Any) -> Sheet:
    sheet = Sheet(worksheet.name, bool(worksheet.visibility))
    sheet.merged = [
        f"{xlrd.cellname(top, left)}:{xlrd.cellname(bottom - 1, right - 1)}"
        for top, bottom, left, right in worksheet.merged_cells
    ]
    for row in range(worksheet.nrows):
        for column, cell in enumerate(worksheet.row(row)):
            style = book.xf_list[cell.xf_index]
            rgb = style.background.fill_pattern and book.colour_map.get(style.background.pattern_colour_index)
            text = show_value(_value(book, cell), book.format_map[style.format_key].format_str)
            if rgb or text.strip():
                sheet.cells.append(Cell(row + 1, column + 1, text, bytes(rgb).hex().upper() if rgb else None))
    return sheet


def _value(book: Any, cell: Any) -> object:
    if cell.ctype == xlrd.XL_CELL_DATE:
        moment = xlrd.xldate_as_datetime(cell.value, book.datemode)
        return moment.time() if cell.value < 1 else moment
    if cell.ctype == xlrd.XL_CELL_BOOLEAN:
        return bool(cell.value)
    if cell.ctype == xlrd.XL_CELL_TEXT and not cell.value:
        return "(formula with an empty or no stored value)"  # xlrd does not give the formula itself
    return xlrd.error_text_from_code[cell.value] if cell.ctype == xlrd.XL_CELL_ERROR else cell.value
