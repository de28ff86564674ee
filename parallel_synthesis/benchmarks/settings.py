"""The flags that choose a run's tasks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Protocol, TypeVar

from parallel_synthesis.benchmarks.registry import NAMES
from parallel_synthesis.errors import UserError
from parallel_synthesis.setting_kinds import FREE_TO_CHANGE

if TYPE_CHECKING:
    BenchmarkName = str
else:
    BenchmarkName = Literal[NAMES]

MAX_REPEATS = 1024
_CONFIG = re.compile(r"(?:2023[_ -]?)?(?:(?:level[_ -]?)?([1-3])|all)", re.IGNORECASE)


class HasId(Protocol):
    @property
    def task_id(self) -> str: ...


Item = TypeVar("Item", bound=HasId)


def check_max_samples(max_samples: int) -> None:
    if max_samples == 0 or max_samples < -1:
        raise UserError("--max_samples must be at least 1, or -1 for all tasks.")


def check_repeats(repeats: int | None) -> None:
    if repeats is not None and not 1 <= repeats <= MAX_REPEATS:
        raise UserError(f"--repeats must be from 1 to {MAX_REPEATS}.")


def choose(tasks: Sequence[Item], task_ids: Sequence[str], max_samples: int) -> list[Item]:
    """In their own order. Ids may also be joined by commas."""
    known = {task.task_id for task in tasks}
    wanted = [part.strip() for word in task_ids for part in ([word] if word in known else word.split(","))]
    if unknown := [task_id for task_id in wanted if task_id and task_id not in known]:
        raise UserError(f"--task_ids: none of the {len(tasks)} tasks is {unknown[0]}. The first is {tasks[0].task_id}.")
    if task_ids and not any(wanted):
        raise UserError("--task_ids names no task.")
    chosen = set(wanted) or known
    return [task for task in tasks if task.task_id in chosen][: max_samples if max_samples > 0 else None]


@dataclass(frozen=True)
class TaskSettings:
    """Which questions are asked."""

    gaia_config: str | None = None
    """2023_level1 (GAIA's default), 2023_level2, 2023_level3 or 2023_all; level1 and 1 work too."""
    split: Literal["train", "validation", "test"] | None = None
    """By default the benchmark's usual one. GAIA's is validation, and its test split is never scored here."""
    tasks: Annotated[Path | None, FREE_TO_CHANGE] = None
    """A copy of the benchmark, or a JSONL, JSON, CSV, xlsx or parquet file in its columns, beside any attachments."""
    demo: bool = False
    """A dozen invented tasks that need no key and no web."""
    max_samples: Annotated[int, FREE_TO_CHANGE] = -1
    """Only the first N tasks; -1 is all."""
    benchmark: BenchmarkName | None = None
    """By default GAIA, or with --tasks your own questions under GAIA's rules."""
    task_ids: Annotated[tuple[str, ...], FREE_TO_CHANGE] = ()
    """Only these tasks."""
    repeats: Annotated[int | None, FREE_TO_CHANGE] = None
    """Run each task this many times, with its own seeds; by default once, or as often as the run that is resumed."""

    def __post_init__(self) -> None:
        if self.demo and (self.tasks or self.benchmark):
            raise UserError(f"Give --demo or --{'tasks' if self.tasks else 'benchmark'}, not both.")
        if self.gaia_config is not None and not _CONFIG.fullmatch(self.gaia_config.strip()):
            raise UserError(f"--gaia_config {self.gaia_config}: use 2023_level1, 2023_level2, 2023_level3 or 2023_all.")
        if self.is_like_gaia and self.split == "train":
            raise UserError("GAIA has no train split. Use validation or test.")
        if not self.is_like_gaia and self.gaia_config is not None:
            raise UserError(f"--gaia_config is for GAIA, not for {self.benchmark}.")
        if not self.is_like_gaia and self.split and self.tasks and not self.tasks.expanduser().is_dir():
            raise UserError("--split chooses within a whole dataset, and --tasks names one file.")
        check_max_samples(self.max_samples)
        check_repeats(self.repeats)

    @property
    def is_like_gaia(self) -> bool:
        return self.benchmark in (None, "gaia")

    @property
    def gaia_split(self) -> str:
        return self.split or "validation"

    @property
    def level(self) -> int | None:
        if match := _CONFIG.fullmatch((self.gaia_config or "").strip()):
            return int(match[1]) if match[1] else None
        return None if self.demo or self.tasks else 1

    @property
    def config_name(self) -> str | None:
        if not self.is_like_gaia:
            return None
        return f"2023_level{self.level}" if self.level else "2023_all"

    @property
    def name_parts(self) -> list[str]:
        """For the run folder's default name."""
        source = "demo" if self.demo else self.tasks.stem if self.tasks else None
        if self.is_like_gaia:
            return [source or "gaia", str(self.config_name), self.gaia_split]
        return list(filter(None, [self.benchmark, source, self.split]))
