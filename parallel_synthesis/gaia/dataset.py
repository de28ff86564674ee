"""The tasks of a run: GAIA from the Hub, a local copy, a user's own file, or the demo."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from parallel_synthesis.errors import UserError, describe
from parallel_synthesis.gaia.task_table import TaskRow, read_task_table
from parallel_synthesis.setting_kinds import FREE_TO_CHANGE

REPOSITORY = "gaia-benchmark/GAIA"
REVISION = "682dd723ee1e1697e00360edccf2366dc8418dd9"
DEMO_TASKS = Path(__file__).parent / "demo" / "tasks.jsonl"
_CONFIG = re.compile(r"(?:2023[_ -]?)?(?:(?:level[_ -]?)?([1-3])|all)", re.IGNORECASE)


def check_max_samples(max_samples: int) -> None:
    if max_samples == 0 or max_samples < -1:
        raise UserError("--max_samples must be at least 1, or -1 for all tasks.")


@dataclass(frozen=True)
class TaskSettings:
    """Which questions are asked."""

    gaia_config: str | None = None
    """2023_level1 (GAIA's default), 2023_level2, 2023_level3 or 2023_all; level1 and 1 work too."""
    split: Literal["validation", "test"] = "validation"
    """The test split is never scored here."""
    tasks: Annotated[Path | None, FREE_TO_CHANGE] = None
    """A copy of GAIA, or a JSONL, CSV or parquet file in its columns, with attachments beside it."""
    demo: bool = False
    """A dozen invented tasks that need no key and no web."""
    max_samples: Annotated[int, FREE_TO_CHANGE] = -1
    """Only the first N tasks; -1 is all."""

    def __post_init__(self) -> None:
        if self.demo and self.tasks:
            raise UserError("Give --demo or --tasks, not both.")
        if self.gaia_config is not None and not _CONFIG.fullmatch(self.gaia_config.strip()):
            raise UserError(f"--gaia_config {self.gaia_config}: use 2023_level1, 2023_level2, 2023_level3 or 2023_all.")
        check_max_samples(self.max_samples)

    @property
    def level(self) -> int | None:
        if match := _CONFIG.fullmatch((self.gaia_config or "").strip()):
            return int(match[1]) if match[1] else None
        return None if self.demo or self.tasks else 1

    @property
    def config_name(self) -> str:
        return f"2023_level{self.level}" if self.level else "2023_all"


@dataclass(frozen=True)
class Task:
    task_id: str
    question: str
    level: int | None = None
    gold: str | None = None
    attachments: tuple[Path, ...] = ()
    file_names: tuple[str, ...] = ()
    """Only where they are not the attachments' own: in a replay, a file may be gone."""

    @property
    def files(self) -> list[str]:
        return list(self.file_names) or [path.name for path in self.attachments]


@dataclass(frozen=True)
class TaskSet:
    benchmark: str
    """"gaia" only for the Hub's dataset or a copy in its layout."""
    revision: str | None
    tasks: list[Task]


def load_tasks(settings: TaskSettings) -> TaskSet:
    if settings.demo:
        return TaskSet("demo", None, _from_table(DEMO_TASKS, settings, _beside(DEMO_TASKS)))
    if settings.tasks:
        table = _find_table(settings.tasks.expanduser(), settings.split)
        is_gaia = table.absolute().parent.match("2023/*") and table.name.startswith("metadata.")
        return TaskSet("gaia" if is_gaia else "custom", None, _from_table(table, settings, _beside(table)))

    def fetch(name: str) -> Path:
        return _download(f"2023/{settings.split}/{PurePosixPath(name).name}")

    return TaskSet("gaia", REVISION, _from_table(fetch("metadata.parquet"), settings, fetch))


def _from_table(table: Path, settings: TaskSettings, locate: Callable[[str], Path]) -> list[Task]:
    rows = [row for row in read_task_table(table) if settings.level in (None, row.level)]
    if not rows:
        raise UserError(f"{table} holds no tasks" + (f" of level {settings.level}." if settings.level else "."))
    chosen = rows if settings.max_samples < 0 else rows[: settings.max_samples]
    return [_to_task(row, settings, locate) for row in chosen]


def _to_task(row: TaskRow, settings: TaskSettings, locate: Callable[[str], Path]) -> Task:
    try:
        attachments = (locate(row.file_name),) if row.file_name else ()
    except UserError as error:
        raise UserError(f"Task {row.task_id}: {error}") from error
    gold = None if settings.split == "test" else row.gold
    return Task(row.task_id, row.question, row.level, gold, attachments)


def _find_table(path: Path, split: str) -> Path:
    if path.is_file():
        return path
    if not path.is_dir():
        raise UserError(f"--tasks {path} does not exist.")
    for folder in (path / "2023" / split, path / split, path):
        for name in ("metadata.parquet", "metadata.jsonl", "metadata.csv", "tasks.jsonl", "tasks.csv"):
            if (folder / name).is_file():
                return folder / name
    raise UserError(f"{path} has no 2023/{split}/metadata.parquet or metadata.jsonl. Name the task file itself.")


def _beside(table: Path) -> Callable[[str], Path]:
    def locate(name: str) -> Path:
        relative = PurePosixPath(name.replace("\\", "/"))
        # A task file may come from a stranger, so it can name nothing outside its own folder.
        inside = not relative.is_absolute() and ".." not in relative.parts
        for path in (table.parent / relative if inside else None, table.parent / relative.name):
            if path == table:
                raise UserError("the task file, which holds the answers, cannot be an attachment.")
            if path and path.is_file():
                return path
        raise UserError(f"the attachment {name} is not in {table.absolute().parent}.")

    return locate


def _download(file: str) -> Path:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(REPOSITORY, file, repo_type="dataset", revision=REVISION))
    except errors.RepositoryNotFoundError as error:  # GatedRepoError is one
        raise UserError(
            f"GAIA is gated: accept its terms at https://huggingface.co/datasets/{REPOSITORY}, then run "
            "`hf auth login` or set HF_TOKEN (a fine-grained token needs access to gated repositories). "
            "--demo needs neither."
        ) from error
    except errors.RemoteEntryNotFoundError as error:
        raise UserError(f"GAIA on the Hub has no file {file}.") from error
    except (OSError, errors.HfHubHTTPError) as error:
        raise UserError(
            f"The Hub did not serve GAIA, which is gated and needs HF_TOKEN ({describe(error)[:120]}). "
            "Pass a local copy with --tasks, or try --demo."
        ) from error
