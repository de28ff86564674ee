"""How parse_file's time grows with a sheet, against openpyxl reading the same values.

python -m scripts.bench_sheets
"""

import asyncio
import datetime
import tempfile
import time
from pathlib import Path

import openpyxl

from parallel_synthesis.documents.reading import FileReader
from parallel_synthesis.spec.tools import Environment


def write_sheet(path: Path, rows: int) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in range(rows):
        day = datetime.date(2020, 1, 1) + datetime.timedelta(row % 1000)
        sheet.append([row, f"item {row}", day, row / 7, f"port {row % 40}", row % 97])
    book.save(path)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for rows in (5_000, 50_000, 500_000):
            write_sheet(path := Path(folder, "sheet.xlsx"), rows)
            started = time.perf_counter()
            asyncio.run(FileReader(Environment()).read(path))
            read = time.perf_counter()
            sum(1 for _ in openpyxl.load_workbook(path, read_only=True).worksheets[0].values)
            ours, theirs = read - started, time.perf_counter() - read
            print(f"{rows:,} x 6: {ours:.2f} s with the reader's start, {ours / theirs:.2f} times openpyxl's time")


if __name__ == "__main__":
    main()
