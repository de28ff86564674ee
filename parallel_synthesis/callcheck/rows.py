"""A dataset's rows, from a file, a folder or the Hub. A bad row is handed on with its fault."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from parallel_synthesis.errors import UserError, describe
from parallel_synthesis.system.hub import fetch_folder
from parallel_synthesis.system.text_files import json_entries, parquet_records

_SUFFIXES = (".parquet", ".jsonl", ".json")
_NOT_DATA = ("dataset_info.json", "dataset_infos.json", "state.json")
ROW_FAULTS = (ValueError, RecursionError)
"""What working on a malformed row raises. Pydantic's errors are among them."""


@dataclass(frozen=True)
class DataRow:
    place: str
    columns: dict[str, Any]
    fault: str | None = None

    def fields(self) -> dict[str, Any]:
        """The columns, however their names are capitalised or spaced. Raises the row's fault."""
        if self.fault:
            raise ValueError(self.fault)
        return {column_key(name): value for name, value in self.columns.items()}


def column_key(name: str) -> str:
    return "_".join(name.lower().split())


def read_dataset(name: str, split: str = "train") -> list[DataRow]:
    path = Path(name).expanduser()
    if not path.exists() and path.suffix.lower() in _SUFFIXES:
        raise UserError(f"There is no file {name}.")
    files = [path] if path.is_file() else _files_of(name, split)
    rows = [row for file in files for row in read_rows(file)]
    if all(row.fault for row in rows):
        raise UserError(f"{rows[0].place}: {rows[0].fault}. No row is readable." if rows else f"{name} has no rows.")
    return rows


def read_rows(path: Path) -> Iterator[DataRow]:
    entries = parquet_records(path) if path.suffix.lower() == ".parquet" else json_entries(path)
    for place, entry in entries:
        yield DataRow(f"{path}, {place}", {}, entry) if isinstance(entry, str) else DataRow(f"{path}, {place}", entry)


def decoded(value: Any) -> Any:
    """Datasets keep nested values as JSON text."""
    return json.loads(value, strict=False) if isinstance(value, str) else value


def fault_of(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}".removeprefix(": ")
    return "it is nested too deeply" if isinstance(error, RecursionError) else describe(error).partition(": ")[2]


def json_lines(records: Iterable[Mapping[str, Any]]) -> Iterator[bytes]:
    return (json.dumps(record, default=str).encode() + b"\n" for record in records)


def _files_of(name: str, split: str) -> list[Path]:
    folder = fetch_folder(name, [f"*{suffix}" for suffix in _SUFFIXES], "dataset", repo_type="dataset")
    for suffix in _SUFFIXES:
        files = sorted(path for path in folder.rglob(f"*{suffix}") if path.name not in _NOT_DATA)
        if of_split := [path for path in files if split in str(path.relative_to(folder))]:
            return of_split
        if len(files) == 1 and split == "train":  # as the Hub names a lone file's split
            return files
    raise UserError(f"{name} has no parquet or JSON file for the split {split}. Name the file itself.")
