"""Reading a run folder, finished or not, ours or the paper's. It is never changed here."""

import json
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import ValidationError

from parallel_synthesis.errors import UserError
from parallel_synthesis.events import TaskStarted
from parallel_synthesis.records import FORMAT_VERSION, Row
from parallel_synthesis.store.digest import Digest
from parallel_synthesis.store.older_rows import with_verdicts
from parallel_synthesis.store.paper_rows import from_paper
from parallel_synthesis.text_files import read_text

ARGS_FILE, ROWS_FILE, SUMMARY_FILE, REPORT_FILE = (
    "run_args.json",
    "preds.jsonl",
    "summary.json",
    "toolcall_analysis.html",
)
_BOM = b"\xef\xbb\xbf"


class RunFolder:
    """Holds a digest of each row, and reads whole rows one at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path.parent if path.name == ROWS_FILE else path
        if not (self.path / ROWS_FILE).is_file():
            raise UserError(f"{path} is not a run folder: it has no {ROWS_FILE}.")
        self.args = read_args(self.path)
        version = self.args.get("format_version", FORMAT_VERSION)
        if not isinstance(version, int) or version > FORMAT_VERSION:
            raise UserError(f"{path} has format version {version}. Upgrade parallel-synthesis to open it.")
        self.digests: dict[str, Digest] = {}
        """By sample id, which for a task's first repeat is the task's id. `line` and `row` take the same."""
        self.offsets: dict[str, int] = {}
        self.num_lines = 0
        self.sound_bytes = 0
        """Up to the end of the last whole row."""
        # Kept open: a run that resumes meanwhile replaces the file, and the offsets belong to this one.
        try:
            self._file: BinaryIO = (self.path / ROWS_FILE).open("rb")
        except OSError as error:
            raise UserError(f"Cannot read {self.path / ROWS_FILE}: {error.strerror}.") from error
        self._scan()

    def __del__(self) -> None:
        if file := getattr(self, "_file", None):
            file.close()

    @property
    def labels(self) -> dict[str, Any]:
        """What names the run. Some of the paper's folders have it in the summary alone."""
        return self.args or _read_object(self.path / SUMMARY_FILE)

    def has_outcome_of(self, start: TaskStarted) -> bool:
        """Whether that attempt at a task has its row. A kill can come between the row and the end of its journal."""
        return start.task_id in self.digests and self.digests[start.task_id].attempt >= start.attempt

    def line(self, task_id: str) -> bytes:
        self._file.seek(self.offsets[task_id])
        return self._file.readline()

    def row(self, task_id: str) -> Row:
        return self._parse(json.loads(self.line(task_id).removeprefix(_BOM)))

    def rows(self) -> Iterator[Row]:
        return map(self.row, self.offsets)

    def _scan(self) -> None:
        """The last row of a task counts: an earlier one is an error that was tried again."""
        offset = 0
        for number, line in enumerate(self._file, 1):
            start, offset = offset, offset + len(line)
            if not line.strip():
                continue
            try:
                row = self._parse(json.loads(line.removeprefix(_BOM)))
            except (ValueError, RecursionError) as error:
                if not isinstance(error, ValidationError) and not self._file.read(2**16).strip():
                    return  # torn by a kill, or still being written
                raise UserError(
                    f"{self.path / ROWS_FILE}, line {number}: not a row. Mend or delete the line."
                ) from error
            self.digests[row.sample_id], self.offsets[row.sample_id] = Digest.of(row), start
            self.num_lines += 1
            self.sound_bytes = offset

    def _parse(self, fields: Any) -> Row:
        if isinstance(fields, dict) and "status" not in fields:
            return with_verdicts(from_paper(fields, self.args), "paper")
        return with_verdicts(Row.model_validate(fields), "official")


def short_names(runs: Sequence[RunFolder]) -> list[str]:
    """Each folder's name, with as much of its path as tells them all apart."""
    paths = [run.path.resolve().parts for run in runs]
    depth = next(n for n in count(1) if len({parts[-n:] for parts in paths}) == len(set(paths)))
    return [str(Path(*parts[-depth:])) for parts in paths]


def read_args(folder: Path) -> dict[str, Any]:
    return _read_object(folder / ARGS_FILE)


def _read_object(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    try:
        return dict(json.loads(read_text(path)))
    except (TypeError, ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged: it is no JSON object.") from error
