"""The bare values of a workbook, through calamine."""

from pathlib import Path

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from parallel_synthesis.documents.sheet import Cell, Sheet, show_value

NOT_AMONG_VALUES = (
    "fills, number formats, error values, comments, links, raised or struck text, and which rows and columns are hidden"
)


def sheets_of_values(path: Path) -> list[Sheet]:
    with path.open("rb") as file:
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
    return sheets
