"""A table of tasks in GAIA's columns, from JSON Lines, JSON, CSV or parquet."""

import csv
import hashlib
import io
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from parallel_synthesis.errors import UserError
from parallel_synthesis.text_files import json_records, parquet_records, read_text

_GREETING_ID = "0-0-0-0-0"  # a row of the old test split that is no task
_WITHHELD = "?"
_LEVEL = re.compile(r"(?:level)?\s*0*([1-3])(?:[.,]0+)?(?:e\+?0+)?", re.IGNORECASE)
_COLUMNS = {
    "taskid": "task_id", "id": "task_id", "question": "question", "level": "level", "finalanswer": "gold",
    "answer": "gold", "gold": "gold", "filename": "file_name", "filepath": "file_path",
}  # fmt: skip
_LONGEST_CELL = 10_000_000

Record = tuple[str, Mapping[str, Any]]
"""Where in the file it stands, and its cells."""


@dataclass(frozen=True)
class TaskRow:
    """The annotators' notes, a worked solution, are never kept."""

    task_id: str
    question: str
    level: int | None
    gold: str | None
    file_name: str | None


def read_task_table(path: Path) -> list[TaskRow]:
    readers = {".parquet": parquet_records, ".csv": _csv, ".tsv": _csv, ".txt": _csv}
    readers |= dict.fromkeys((".jsonl", ".ndjson", ".json"), json_records)
    if path.suffix.lower() not in readers:
        raise UserError(f"{path} is not a JSONL, CSV or parquet file. Save a spreadsheet as CSV.")
    rows: dict[str, TaskRow] = {}
    for place, cells in readers[path.suffix.lower()](path):
        row = _to_row(cells, f"{path}, {place}")
        if row is None:
            continue
        if row.task_id in rows:
            raise UserError(f"{path}, {place}: the task id {row.task_id} is repeated.")
        rows[row.task_id] = row
    return list(rows.values())


def _column(heading: str) -> str | None:
    return _COLUMNS.get(re.sub(r"[\W_]", "", heading).lower())


def _to_row(cells: Mapping[str, Any], place: str) -> TaskRow | None:
    values: dict[str, str] = {}
    for heading, cell in cells.items():
        if (column := _column(heading)) is None or cell is None:
            continue
        if isinstance(cell, dict | list):
            raise UserError(f"{place}: {heading} must be text, not {json.dumps(cell, default=str)[:60]}.")
        if not (text := str(cell).strip().encode("utf-8", "replace").decode()):
            continue
        if values.setdefault(column, text) != text:
            raise UserError(f"{place}: {heading} and another column give different values for {column}.")
    if not any(cells.values()) or values.get("task_id") == _GREETING_ID:
        return None
    if "question" not in values:
        raise UserError(f"{place}: there is no Question, or it is empty. The columns are: {', '.join(cells)}.")
    level = _LEVEL.fullmatch(values.get("level", ""))
    if "level" in values and not level:
        raise UserError(f"{place}: Level is '{values['level']}', and must be 1, 2 or 3.")
    return TaskRow(
        task_id=values.get("task_id") or hashlib.sha256(values["question"].encode()).hexdigest()[:12],
        question=values["question"],
        level=int(level[1]) if level else None,
        gold=None if values.get("gold") == _WITHHELD else values.get("gold"),
        file_name=values.get("file_name") or values.get("file_path"),
    )


def _csv(path: Path) -> Iterator[Record]:
    """The header is the first row with a Question column, which also settles the separator."""
    csv.field_size_limit(_LONGEST_CELL)
    lines = io.StringIO(read_text(path)).readlines()
    for skipped, line in enumerate(lines[:50]):
        for separator in ",;\t|":
            header = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if "question" in map(_column, header):
                return _csv_rows(path, lines, skipped + 1, header, separator)
    raise UserError(f"{path} has no header row with a Question column.")


def _csv_rows(path: Path, lines: list[str], skipped: int, header: list[str], separator: str) -> Iterator[Record]:
    known = [column for column in header if _column(column)]
    if len(set(known)) < len(known):
        raise UserError(f"{path}, line {skipped}: a column is there twice.")
    reader = csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            place = f"line {skipped + reader.line_num}"
            if any(cell.strip() for cell in cells[len(header) :]):
                raise UserError(f"{path}, {place}: more cells than columns. Quote text that holds '{separator}'.")
            if cells != header:
                yield place, dict(zip(header, map(str.strip, cells), strict=False))
    except csv.Error as error:
        raise UserError(f"{path}, line {skipped + reader.line_num}: check the quotes ({error}).") from error
