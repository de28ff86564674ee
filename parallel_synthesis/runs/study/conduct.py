"""Checking a study's runs, and working through them one model after another."""

import gc
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from pathlib import Path

from parallel_synthesis.engines.keeper import Keeper
from parallel_synthesis.errors import Incomplete, Stopped, UserError
from parallel_synthesis.runs.execute import Execution
from parallel_synthesis.runs.fresh import plan_run
from parallel_synthesis.runs.host import Host
from parallel_synthesis.runs.merge import merge
from parallel_synthesis.runs.replay import plan_replay
from parallel_synthesis.runs.request import resolve
from parallel_synthesis.runs.store.folder import ARGS_FILE, ROWS_FILE, RunFolder, read_spec
from parallel_synthesis.runs.study.cells import Run, cells_of, runs_for
from parallel_synthesis.runs.study.record import CellRecord, StudyRecord
from parallel_synthesis.runs.study.sharing import Lenders
from parallel_synthesis.runs.summary import summary_of
from parallel_synthesis.spec.base import settings_of
from parallel_synthesis.spec.engine import EngineSettings
from parallel_synthesis.spec.execution import SHARDS_FOLDER
from parallel_synthesis.spec.study_file import StudyFile
from parallel_synthesis.spec.tasks import TaskSettings
from parallel_synthesis.system.files import default_folder, writing
from parallel_synthesis.system.terminal import say
from parallel_synthesis.team.plan import TeamPlan

_FROM_THE_SOURCE = (
    *settings_of(TaskSettings), "max_samples", "task_ids", "worker_approaches", "worker_settings", "worker_servers",
    "worker_prices",
)  # fmt: skip
_OF_THE_PROMPT = ("disable_thinking", "tool_format", "reasoning_effort", "date")  # they need no other engine


@dataclass(frozen=True)
class Step:
    """One run, checked as it would be if it stood alone."""

    run: Run
    planned: int
    done: int
    memory_mode: str | None
    """It may be a checkpoint's, which the replayed workers' run knows nothing of."""


class Study:
    def __init__(self, file: StudyFile) -> None:
        self.folder: Path = file.flags.get("output_dir") or default_folder(file.path.stem)
        if (self.folder / ROWS_FILE).exists():
            raise UserError(f"{self.folder} holds a run. Name another --output_dir for the study.")
        cells = cells_of(file)
        self._runs = runs_for(cells)
        self.scale = self._runs[0].settings.scale
        self.record = StudyRecord(
            title=file.path.stem,
            cells=[
                CellRecord(run=each.run.name, row=dict(each.row), column=each.column, baseline=each.baseline)
                for each in cells
            ],
            runs=[run.name for run in self._runs],
        )
        # One day for all runs, however long the study takes, since they share their workers' prompts.
        begun = (path for depth in ("*", f"*/{SHARDS_FOLDER}/*") for path in self.folder.glob(f"{depth}/{ARGS_FILE}"))
        stored = (read_spec(path.parent).engine.date for path in sorted(begun))
        self._date = next(filter(None, stored), EngineSettings().day.isoformat())
        self._keepers: dict[EngineSettings, Keeper] = {}
        self._spent: dict[Path, float] = {}
        self.unscored_rows = 0

    async def check(self) -> list[Step]:
        """Loads no weights, and asks no model but a judge."""
        steps, reached = [], set()
        for run in sorted(self._runs, key=lambda run: [*map(_engine_of, self._runs)].index(_engine_of(run))):
            try:
                execution = await plan_run(resolve(self._flags(run) | {"output_dir": self.folder / ".unused"}))
                execution.check()
                plan = execution.team
                assert isinstance(plan, TeamPlan)
                async with aclosing(execution.grader):
                    if (servers := (_engine_of(run), run.settings.scoring)) not in reached:
                        reached.add(servers)
                        await execution.grader.check()
                        if plan.engine.name == "openai":
                            await (await plan.engine.open()).close()
            except UserError as error:
                raise UserError(f"{run.name.rpartition('_')[0]}: {error}") from None
            self._note_needs(run, plan)
            own = list(dict.fromkeys(task.task_id for task in execution.tasks))[
                self.scale.shard_id :: self.scale.num_shards
            ]
            stored = self._stored(run.name)
            done = sum(not each.mishap for each in stored.digests.values()) if stored else 0
            planned = len(own) * (run.settings.selection.repeats or 1)
            steps.append(Step(run, planned, done, execution.spec.method.worker_memory_mode))
        return steps

    def join_shards(self) -> None:
        """Of each run whose shards have rows that it lacks. What they left undone is then resumed."""
        for path in (self.folder / run.name for run in self._runs if self.scale.num_shards == 1):
            merged = self._stored(path.name)
            shards = map(RunFolder, path.glob(f"{SHARDS_FOLDER}/*/{ROWS_FILE}"))
            if any(shard.digests.keys() - (merged.digests.keys() if merged else set()) for shard in shards):
                merge(path, allow_missing=True)

    async def run(self, steps: Sequence[Step]) -> None:
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
        if not self.scale.shard_id:  # shards that start together would write over each other's draft
            self.record.write(self.folder)
        for path in self.folder.iterdir():  # also runs that have left the grid
            self._spent[path] = (summary_of(run).spent or 0) if (run := self._stored(path.name)) else 0
        for engine, keeper in self._keepers.items():
            async with aclosing(Host(keeper)) as host:
                for step in (step for step in steps if _engine_of(step.run) == engine and step.planned):
                    say(f"[{steps.index(step) + 1}/{len(steps)}] {step.run.name}", "bold")
                    await self._take(step, host)
            gc.collect()  # before the next model's weights are loaded

    @property
    def spent(self) -> float:
        return sum(self._spent.values())

    async def _take(self, step: Step, host: Host) -> None:
        path = self.folder / step.run.name
        execution = await (self._replay(step, step.run.source) if step.run.source else self._fresh(step.run))
        execution.spent_elsewhere = self.spent - self._spent.get(path, 0)
        try:
            summary = await execution.run_on(host)
        except Stopped as stop:
            kept = sum(len(run.digests) for each in self._runs if (run := self._stored(each.name)))
            raise Stopped(stop.cause, kept, has_begun=True) from stop
        self._spent[path] = summary.spent or 0
        self.unscored_rows += summary.unscored_rows
        say(f"Accuracy: {summary.describe()}")
        if 0 < summary.samples == summary.status_counts["error"]:
            raise Incomplete(f"Every task of {path} failed: {summary.commonest_error} The same command tries again.")

    async def _fresh(self, run: Run) -> Execution:
        execution = await plan_run(resolve(self._flags(run)))
        lenders = Lenders([*filter(None, map(self._stored, run.lenders))], execution.spec, execution.tasks)
        return replace(execution, sample_for=lenders.sample_for)

    async def _replay(self, step: Step, source: Run) -> Execution:
        flags = {name: value for name, value in self._flags(step.run).items() if name not in _FROM_THE_SOURCE}
        flags |= {"source_run_dir": self.scale.own_folder(whole := self.folder / source.name)}
        if step.run.settings.method.has_synthesizer:
            flags |= {"live_web": True, "worker_memory_mode": step.memory_mode}
        else:  # a vote loads no model, and refuses what is for one
            flags = {name: value for name, value in flags.items() if name not in ("replicas", "ray_address")}
        request = resolve(flags)
        assert request.source
        execution = replace(await plan_replay(request, request.source), follows_source=True)
        if self.scale.num_shards == 1:
            return execution
        # As a shard of the replay of the whole, which takes its share of all tasks and so can be merged.
        own = {task.sample_id: task for task in execution.tasks}
        tasks = [own.get(task.sample_id, task) for task in (await plan_run(resolve(self._flags(source)))).tasks]
        return replace(execution, tasks=tasks, spec=execution.spec.changed(source_run_dir=whole.resolve()))

    def _flags(self, run: Run) -> dict[str, object]:
        repeats = run.settings.selection.repeats or 1
        return {"date": self._date, **run.flags, "repeats": repeats, "output_dir": self.folder / run.name}

    def _stored(self, name: str) -> RunFolder | None:
        path = self.scale.own_folder(self.folder / name)
        return RunFolder(path) if (path / ROWS_FILE).is_file() else None

    def _note_needs(self, run: Run, plan: TeamPlan) -> None:
        config, name = plan.config, run.settings.engine.model_name
        keeper = self._keepers.setdefault(_engine_of(run), Keeper(name, False, {}))
        keeper.with_spans |= run.settings.method.reads_caches
        if config.checkpoint and config.lora:
            keeper.loras = {config.checkpoint.revision: config.lora, **keeper.loras}


def _engine_of(run: Run) -> EngineSettings:
    return replace(run.settings.engine, **{name: getattr(EngineSettings, name) for name in _OF_THE_PROMPT})
