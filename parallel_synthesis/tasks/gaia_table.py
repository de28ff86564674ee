"""A table of tasks in GAIA's columns, as a copy of GAIA or a user's own file has it."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from parallel_synthesis.errors import UserError
from parallel_synthesis.tasks.gaia_columns import ANSWER, ATTACHMENT, Sought, columns_of, lies_beside
from parallel_synthesis.tasks.tables import may_have_decimal_commas, table_records

Cells = Mapping[str, Any]
GREETING_ID = "0-0-0-0-0"  # a row of the old test split that is no task
_DECIMAL_COMMA = re.compile(r"(-?\d+),(\d+)")
_WITHHELD = "?"
_LEVEL = re.compile(r"(?:level)?\s*0*([1-3])(?:[.,]0+)?(?:e\+?0+)?", re.IGNORECASE)


@dataclass(frozen=True)
class TaskRow:
    """The annotators' notes, a worked solution, are never kept."""

    task_id: str
    question: str
    level: int | None
    gold: str | None
    file_names: Sequence[str]


def read_task_table(path: Path) -> list[TaskRow]:
    rows: dict[str, TaskRow] = {}
    for place, cells, values in _records(path, ["Question"], ANSWER, ATTACHMENT):
        row = _to_row(cells, values, f"{path}, {place}", path)
        if row is None:
            continue
        if row.task_id in rows:
            raise UserError(f"{path}, {place}: the task id {row.task_id} is repeated.")
        rows[row.task_id] = row
    return list(rows.values())


def read_gold_table(path: Path) -> dict[str, str]:
    """Task ids to gold answers. Rows with no answer are passed over."""
    golds: dict[str, str] = {}
    for place, _, values in _records(path, ["task_id", "id", "taskid"], ANSWER):
        if "gold" in values and "task_id" not in values:
            raise UserError(f"{path}, {place}: there is no task_id.")
        if "gold" in values and golds.setdefault(values["task_id"], values["gold"]) != values["gold"]:
            raise UserError(f"{path}, {place}: the task {values['task_id']} has two answers.")
    if not golds:
        raise UserError(f"{path} has no row with a task_id and an answer.")
    return golds


def _records(path: Path, headings: Sequence[str], *sought: Sought) -> Iterator[tuple[str, Cells, dict[str, str]]]:
    """Each row's place, its cells, and the values of the columns that we know."""
    records = list(table_records(path, headings))
    columns = columns_of([cells for _, cells in records], path, sought)
    read = [(place, cells, _values(cells, columns, f"{path}, {place}")) for place, cells in records]
    doubtful = (
        (place, found) for place, _, values in read if (found := _DECIMAL_COMMA.fullmatch(values.get("gold", "")))
    )
    if (first := next(doubtful, None)) and may_have_decimal_commas(path, headings):
        place, (whole, part) = first[0], first[1].groups()
        raise UserError(
            f"{path}, {place}: the answer {whole},{part} can be read in two ways. "
            f"Write {whole}.{part} for a number, or '{whole}, {part}' for a list."
        )
    return iter(read)


def _values(cells: Cells, columns: Mapping[str, str], place: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for heading, column in columns.items():
        if (cell := cells.get(heading)) is None:
            continue
        if column.startswith("file") and isinstance(cell, list) and all(isinstance(name, str) for name in cell):
            cell = "\n".join(cell)
        if isinstance(cell, dict | list):
            raise UserError(f"{place}: {heading} must be text, not {json.dumps(cell, default=str)[:60]}.")
        if not (text := str(cell).strip().encode("utf-8", "replace").decode()):
            continue
        if values.setdefault(column, text) != text:
            raise UserError(f"{place}: {heading} and another column give different values for {column}.")
    return values


def _to_row(cells: Cells, values: Mapping[str, str], place: str, table: Path) -> TaskRow | None:
    if not any(cells.values()) or values.get("task_id") == GREETING_ID:
        return None
    if "question" not in values:
        raise UserError(f"{place}: there is no Question, or it is empty. The columns are: {', '.join(cells)}.")
    level = _LEVEL.fullmatch(values.get("level", ""))
    if "level" in values and not level:
        raise UserError(f"{place}: Level is '{values['level']}', and must be 1, 2 or 3.")
    files = values.get("file_name") or values.get("file_path", "")
    return TaskRow(
        task_id=values.get("task_id") or hashlib.sha256(values["question"].encode()).hexdigest()[:12],
        question=values["question"],
        level=int(level[1]) if level else None,
        gold=None if values.get("gold") == _WITHHELD else values.get("gold"),
        file_names=[files]
        if lies_beside(table, files)
        else [*filter(None, map(str.strip, re.split("[\n;|,]", files)))],
    )
