"""study.json, by which the commands that read runs find a study's."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, StringConstraints, ValidationError

from parallel_synthesis.errors import UserError
from parallel_synthesis.runs.store.folder import ROWS_FILE
from parallel_synthesis.spec.execution import SHARDS_FOLDER
from parallel_synthesis.system.files import write_whole
from parallel_synthesis.system.text_files import read_text

STUDY_FILE = "study.json"
FolderName = Annotated[str, StringConstraints(pattern=r"^[\w-][\w.-]*$")]  # a stranger's study names no other path


class CellRecord(BaseModel):
    run: FolderName
    row: dict[str, Any]
    column: str
    baseline: FolderName | None


class StudyRecord(BaseModel):
    format_version: Literal[1] = 1
    title: str
    cells: list[CellRecord]
    runs: list[FolderName]
    """The cells', and those that only hold workers."""

    @classmethod
    def read(cls, folder: Path) -> "StudyRecord":
        try:
            return cls.model_validate_json(read_text(folder / STUDY_FILE))
        except ValidationError as error:
            raise UserError(f"{folder / STUDY_FILE} is damaged. The study's own command writes it again.") from error

    def write(self, folder: Path) -> None:
        write_whole(folder / STUDY_FILE, [self.model_dump_json(indent=1).encode(), b"\n"])


def is_study(path: Path) -> bool:
    return (path / STUDY_FILE).is_file()


def run_paths(paths: Sequence[Path], *, with_shards: bool = False) -> list[Path]:
    """Each study stands for those of its runs that have begun. Unmerged shards count only `with_shards`."""
    found = []
    for path in paths:
        runs = [path / name for name in StudyRecord.read(path).runs] if is_study(path) else []
        sharded = [run for run in runs if (run / SHARDS_FOLDER).is_dir() and not (run / ROWS_FILE).is_file()]
        if sharded and not with_shards:
            raise UserError(f"{path} is still in shards. The study's command, without --num_shards, joins them.")
        found += [run for run in runs if run in sharded or (run / ROWS_FILE).is_file()] if runs else [path]
    if not found:
        raise UserError(f"No run of {paths[0]} has begun." if paths else "Name a run folder or a study's.")
    return list(dict.fromkeys(found))
