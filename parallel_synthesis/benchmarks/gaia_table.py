"""A table of tasks in GAIA's columns, as a copy of GAIA or a user's own file has it."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from parallel_synthesis.errors import UserError
from parallel_synthesis.tables import table_records

_GREETING_ID = "0-0-0-0-0"  # a row of the old test split that is no task
_WITHHELD = "?"
_LEVEL = re.compile(r"(?:level)?\s*0*([1-3])(?:[.,]0+)?(?:e\+?0+)?", re.IGNORECASE)
_COLUMNS = {
    "taskid": "task_id", "id": "task_id", "question": "question", "level": "level", "finalanswer": "gold",
    "answer": "gold", "gold": "gold", "filename": "file_name", "filepath": "file_path",
}  # fmt: skip


@dataclass(frozen=True)
class TaskRow:
    """The annotators' notes, a worked solution, are never kept."""

    task_id: str
    question: str
    level: int | None
    gold: str | None
    file_name: str | None


def read_task_table(path: Path) -> list[TaskRow]:
    rows: dict[str, TaskRow] = {}
    for place, cells in table_records(path, ["Question"]):
        row = _to_row(cells, f"{path}, {place}")
        if row is None:
            continue
        if row.task_id in rows:
            raise UserError(f"{path}, {place}: the task id {row.task_id} is repeated.")
        rows[row.task_id] = row
    return list(rows.values())


def read_gold_table(path: Path) -> dict[str, str]:
    """Task ids to gold answers. Rows with no answer are passed over."""
    golds: dict[str, str] = {}
    for place, cells in table_records(path, ["task_id", "id", "taskid"]):
        values = _values(cells, f"{path}, {place}")
        if "gold" in values and "task_id" not in values:
            raise UserError(f"{path}, {place}: there is no task_id.")
        if "gold" in values and golds.setdefault(values["task_id"], values["gold"]) != values["gold"]:
            raise UserError(f"{path}, {place}: the task {values['task_id']} has two answers.")
    if not golds:
        raise UserError(f"{path} has no row with a task_id and an answer.")
    return golds


def _column(heading: str) -> str | None:
    return _COLUMNS.get(re.sub(r"[\W_]", "", heading).lower())


def _values(cells: Mapping[str, Any], place: str) -> dict[str, str]:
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
    return values


def _to_row(cells: Mapping[str, Any], place: str) -> TaskRow | None:
    values = _values(cells, place)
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
