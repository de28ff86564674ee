"""Excel's binary workbooks of 2007 and later, through calamine."""

from pathlib import Path

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from parallel_synthesis.tools.readers.gallery import Gallery
from parallel_synthesis.tools.readers.office.excel_extras import drawings
from parallel_synthesis.tools.readers.office.package import open_package
from parallel_synthesis.tools.readers.sheet import Cell, Sheet, render, show_value

_LEFT_OUT = (
    "[Not shown for xlsb files: fills, number formats, error values, comments, links, "
    "raised or struck text, and which rows and columns are hidden.]"
)


def read(path: Path, gallery: Gallery | None = None) -> str:
    gallery = gallery or Gallery()
    with open_package(path) as package, path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
        sheets = []
        for facts in book.sheets_metadata:
            sheets.append(sheet := Sheet(facts.name, facts.visible != SheetVisibleEnum.Visible))
            if facts.typ == SheetTypeEnum.WorkSheet:
                rows = book.get_sheet_by_name(facts.name).to_python(skip_empty_area=False)
                sheet.cells = [
                    Cell(row, column, show_value(value, "General"))
                    for row, values in enumerate(rows, 1)
                    for column, value in enumerate(values, 1)
                    if value != ""
                ]
        # Text boxes, charts and pictures are XML here too.
        parts = [part for part in package if part.startswith("xl/drawings/drawing")]
        extras = [text for part in parts for text in drawings(package, part, lambda _: {}, gallery)]
    return "\n".join([_LEFT_OUT, render(sheets), *extras])
