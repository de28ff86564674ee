"""From a study file to its runs. Each is named by its settings alone, so a grid can grow in any direction."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

from parallel_synthesis.errors import UserError
from parallel_synthesis.spec.base import EXECUTION, settings_of
from parallel_synthesis.spec.config_file import INPUT_FILES
from parallel_synthesis.spec.run import RunSettings, Values
from parallel_synthesis.spec.study_file import StudyFile, names_in
from parallel_synthesis.spec.tasks import TaskSettings
from parallel_synthesis.spec.team import MAX_WORKERS
from parallel_synthesis.spec.unused import Unused, refuse_unused, unused_settings
from parallel_synthesis.system.digests import digest
from parallel_synthesis.tasks.grader import uses_judge
from parallel_synthesis.tasks.registry import benchmark_named
from parallel_synthesis.team.method_config import uses_checkpoint

WORKERS = "parallel_kv_num_parallel_agents"
_OF_THE_SYNTHESIS = (
    "parallel_kv_load_dir", "load_components", "same_base_model", "kv_layout", "recompute_share", "worker_memory_mode",
    "stop_when_agreed", "read_transcripts", "min_cached_tokens",
)  # fmt: skip
_NOT_IN_ROWS = ("repeats", "worker_servers", "worker_prices")
_IN_NAMES = ("worker_settings", "worker_approaches", "parallel_kv_load_dir", "worker_memory_mode", "read_transcripts")
_LONGEST_NAME = 120


@dataclass(frozen=True)
class Run:
    flags: Values
    file_names: Mapping[str, str]
    """What stands for each path, so that a study can move with its files."""

    @cached_property
    def settings(self) -> RunSettings:
        return RunSettings().changed(self.flags)

    def shown(self, name: str) -> object:
        value = RunSettings.known()[name].stored(self.settings.values[name])
        return self.file_names.get(value, value) if name in INPUT_FILES else value

    @cached_property
    def name(self) -> str:
        """Of its folder."""
        settings, known = self.settings, RunSettings.known()
        telling = (name for name in self.flags if EXECUTION not in known[name].marks or name in INPUT_FILES)
        own = [name for name in telling if settings.values[name] != known[name].default]
        identity = {name: self.shown(name) for name in own if name not in ("num_shards", "shard_id")}
        parts = *settings.tasks.name_parts, Path(settings.engine.model_name).name, settings.method.method
        told = [
            "mixed" if name == "worker_settings" else name if value is True else str(value)
            for name, value in sorted(identity.items())
            if name in _IN_NAMES
        ]
        words = "_".join(dict.fromkeys([*parts, *[str(settings.method.workers)] * settings.method.has_workers, *told]))
        return f"{re.sub(r'[^A-Za-z0-9_.-]', '-', words)[-_LONGEST_NAME:].lstrip('.')}_{digest(identity)[:8]}"

    def with_flags(self, **flags: object) -> "Run":
        return Run({**self.flags, **flags}, self.file_names)

    @cached_property
    def source(self) -> "Run | None":
        """The run whose workers this one replays: their vote, or where they cannot vote, their text_mas."""
        if not (method := self.settings.method).has_workers:
            return None
        flags = {name: value for name, value in self.flags.items() if name not in _OF_THE_SYNTHESIS}
        source = Run(flags | {"method": "text_mas" if method.worker_approaches == "split" else "vote"}, self.file_names)
        return None if source.name == self.name else source

    @property
    def lenders(self) -> Iterator[str]:
        """The votes of other sizes, whose first workers are this run's own. A baseline's agent is the first."""
        if (method := self.settings.method).worker_approaches != "split" and not method.worker_settings:
            votes = (self.with_flags(**{"method": "vote", WORKERS: count}) for count in range(1, MAX_WORKERS + 1))
            yield from (vote.name for vote in votes if vote.name != self.name)


@dataclass(frozen=True)
class Cell:
    run: Run
    row: Values
    """The settings that tell its row of the table from the others."""
    column: str
    baseline: str | None
    """The name of the run that it is compared with."""


def cells_of(file: StudyFile) -> list[Cell]:
    across = [axis for axis in file.axes if not settings_of(TaskSettings).keys().isdisjoint(names_in(axis))]
    down = [name for axis in file.axes if axis not in across for name in names_in(axis) if name not in _NOT_IN_ROWS]
    points = [{**file.flags, **_joined(choices)} for choices in product(*file.axes)]
    file_names = _file_names(points)
    runs = [_run_at(point, file_names) for point in points]
    for name in {name for point in points for name in point} - {name for run, _ in runs for name in run.flags}:
        refuse_unused((each for _, unused in runs for each in unused), [name])
    headings = _headings([run for run, _ in runs], points, [name for axis in across for name in names_in(axis)])
    against = file.baseline or {name: points[0][name] for name in _method_axis(file) if name in points[0]}
    with_the_method = _method_axis(file) if not file.baseline or "method" in against else []
    cells: dict[str, Cell] = {}
    for (run, _), point, heading in zip(runs, points, headings, strict=True):
        if earlier := cells.get(run.name):
            _check_alike(earlier.run, run, file.path)
            if _repeats(run) <= _repeats(earlier.run):  # the most repeats hold the fewer
                continue
        others = {name: value for name, value in point.items() if name not in with_the_method}
        baseline = _run_at({**file.flags, **others, **against}, file_names)[0].name
        row = {name: _in_row(run, name) for name in dict.fromkeys([*down, "method"])}
        cells[run.name] = Cell(run, row, heading, None if baseline == run.name else baseline)
    if any(cell.baseline not in (None, *cells) for cell in cells.values()):
        raise UserError(f"{file.path}: the baseline is not among the grid's cells.")
    return list(cells.values())


def runs_for(cells: Sequence[Cell]) -> list[Run]:
    """With those that only hold workers, in an order in which each finds the workers that it shares."""
    runs: dict[str, Run] = {}
    for run in (each for cell in cells for each in (cell.run.source, cell.run) if each):
        if run.name not in runs or _repeats(run) > _repeats(runs[run.name]):
            runs[run.name] = run

    def turn(run: Run) -> tuple[bool, bool, int]:
        return (
            run.source is not None,
            not run.settings.method.has_workers,
            -run.settings.method.workers * (not run.source),
        )

    return sorted(runs.values(), key=turn)


def _joined(choices: Sequence[Values]) -> dict[str, object]:
    return {name: value for choice in choices for name, value in choice.items()}


def _repeats(run: Run) -> int:
    return run.settings.selection.repeats or 1


def _method_axis(file: StudyFile) -> list[str]:
    return next((names for names in map(names_in, file.axes) if "method" in names), [])


def _run_at(point: Values, file_names: Mapping[str, str]) -> tuple[Run, list[Unused]]:
    """Without the flags that are for other cells, such as a baseline's number of workers."""
    settings, unused = RunSettings().changed(point), []
    if not settings.method.has_workers:
        unused.append((WORKERS, "--method baseline has one agent"))
    if settings.method.checkpoint and not uses_checkpoint(
        settings.method, is_server=settings.engine.engine == "openai"
    ):
        unused += [(name, "no method uses the checkpoint") for name in ("parallel_kv_load_dir", "same_base_model")]
    if not uses_judge(benchmark_named(settings.tasks.benchmark or "gaia"), settings.scoring):
        unused += [(name, "no scorer is a judge") for name in ("judge_model", "judge_base_url")]
    unused += unused_settings(settings)
    if "worker_settings" in dict(unused):
        unused += [(name, "no method has workers") for name in ("worker_servers", "worker_prices")]
    return Run({name: value for name, value in point.items() if name not in dict(unused)}, file_names), unused


def _in_row(run: Run, name: str) -> object:
    """None where the setting does not apply to the method."""
    if name == WORKERS:
        return run.shown(name) if run.settings.method.has_workers else None
    if name == "worker_settings" and name in run.flags:
        own = [json.loads(each) for each in run.settings.method.worker_settings]
        return "; ".join(
            ", ".join(f"{flag} {Path(str(each[flag])).name}" for flag in each) or "as the run" for each in own
        )
    return run.shown(name) if name in run.flags or name in ("method", "model_name") else None


def _file_names(points: Sequence[Values]) -> dict[str, str]:
    paths = {str(point[name]) for point in points for name in INPUT_FILES if Path(point.get(name) or "").is_absolute()}
    uses = Counter(Path(path).name for path in paths)
    return {path: Path(path).name for path in paths if uses[Path(path).name] == 1}


def _headings(runs: Sequence[Run], points: Sequence[Values], across: Sequence[str]) -> list[str]:
    """A file is always named, so that a score on it is never taken for the benchmark's own."""

    def plain(run: Run) -> str:
        tasks = run.settings.tasks
        words = [tasks.benchmark or ("demo" if tasks.demo else "" if tasks.tasks else "gaia")]
        words += [f"level {tasks.level}" if tasks.level else "", tasks.split or "", "with images" * tasks.with_images]
        name = " ".join(filter(None, words))
        return name if not tasks.tasks else f"{name} ({run.shown('tasks')})" if name else str(run.shown("tasks"))

    keys = [digest([point.get(name) for name in across]) for point in points]
    first = {key: plain(run) for key, run in reversed(list(zip(keys, runs, strict=True)))}
    order = list(dict.fromkeys(keys))
    is_doubled = len(set(first.values())) < len(first)
    return [f"{order.index(key) + 1}. " * is_doubled + first[key] for key in keys]


def _check_alike(one: Run, other: Run, path: Path) -> None:
    ours, theirs = one.settings.values, other.settings.values
    if unlike := [name for name in ours if ours[name] != theirs[name] and name != "repeats"]:
        raise UserError(f"{path}: two cells differ only in {unlike[0]}, which changes no answer. Give it once.")
