"""What the columns of a task file are. One that looks like the answer or the attachment is never passed over."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path, PureWindowsPath
from typing import Any

from parallel_synthesis.errors import UserError
from parallel_synthesis.tasks.tables import column_name

_COLUMNS = {
    "taskid": "task_id", "id": "task_id", "question": "question", "level": "level", "finalanswer": "gold",
    "answer": "gold", "gold": "gold", "filename": "file_name", "filepath": "file_path",
}  # fmt: skip


@dataclass(frozen=True)
class Sought:
    """A column that a table may have under a name of its own."""

    columns: Sequence[str]
    heading: str
    synonyms: str
    """Whole headings that surely mean it."""
    hints: str
    """Words with which a heading may."""

    def resembles(self, heading: str) -> bool:
        words = column_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)).split("_")
        usual = [name for name, column in _COLUMNS.items() if column in self.columns]
        is_misspelt = bool(get_close_matches(_plain(heading), usual, 1, 0.8))
        return is_misspelt or any(re.fullmatch(self.hints, word) for word in words)


ANSWER = Sought(
    ["gold"],
    "Final answer",
    "(expected|correct|gold|golden|true|right|reference|target)(final)?(answer|output|result)|expected|groundtruth",
    "gold|golden|truth|expected|correct|gt|ans|(answer|solution|target|label|reference|output|response|result)s?",
)
ATTACHMENT = Sought(
    ["file_name", "file_path"],
    "file_name",
    "(attach(ed|ments?)|(attached|attachment|input)?files?)(names?|paths?)?",
    r"attach\w*|audio|(file|filename|path|document|doc|image|picture|pdf|video|upload)s?",
)


def columns_of(rows: Sequence[Mapping[str, Any]], path: Path, sought: Collection[Sought]) -> dict[str, str]:
    """By heading."""
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    columns = {heading: _COLUMNS[name] for heading in headings if (name := _plain(heading)) in _COLUMNS}
    lacking = [each for each in sought if set(each.columns).isdisjoint(columns.values())]
    for each in lacking:
        columns |= {heading: each.columns[0] for heading in headings if re.fullmatch(each.synonyms, _plain(heading))}
    for each in (each for each in lacking if each.columns[0] not in columns.values()):
        for heading in (heading for heading in headings if heading not in columns):
            cells = [row[heading] for row in rows if row.get(heading)]
            names_files = each is ATTACHMENT and any(lies_beside(path, cell) for cell in cells)
            if names_files or (cells and each.resembles(heading)):
                raise UserError(
                    f"{path}: is '{heading}' the column {each.heading}? "
                    f"If so, rename it; if not, add an empty {each.heading} column."
                )
    return columns


def lies_beside(table: Path, name: object) -> bool:
    with suppress(OSError, ValueError):
        return isinstance(name, str) and table.with_name(PureWindowsPath(name.strip()).name).is_file()
    return False


def _plain(heading: str) -> str:
    return column_name(heading).replace("_", "")
