"""A replay: the synthesis again, over the workers that a run stored."""

import logging
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from parallel_synthesis.analysis.summary import Summary, summary_of
from parallel_synthesis.errors import GenerationError, UserError
from parallel_synthesis.gaia.dataset import Task
from parallel_synthesis.records import AgentRecord, Row
from parallel_synthesis.runner.execute import Execution
from parallel_synthesis.runner.resuming import EarlierRun
from parallel_synthesis.sample import Sample
from parallel_synthesis.store.folder import RunFolder
from parallel_synthesis.store.replay_settings import ReplaySettings
from parallel_synthesis.store.run_args import RunArgs, describe_run, precedents_in
from parallel_synthesis.synthesis.memory_modes import MemoryMode
from parallel_synthesis.synthesis.rebuild import rebuild
from parallel_synthesis.synthesis.solver import Question, Solver
from parallel_synthesis.task_log import TaskLog
from parallel_synthesis.tools.recorded import with_recordings
from parallel_synthesis.tools.toolbox import Toolbox

log = logging.getLogger(__name__)


async def run_replay(settings: ReplaySettings, given: Collection[str] = ()) -> Summary:
    """`given` names the flags that the user set; the others follow the source run."""
    source = RunFolder(settings.source.source_run_dir)
    if not any(digest.workers_correct for digest in source.digests.values()):
        why = "is a baseline run, with" if summary_of(source).method == "baseline" else "has"
        raise UserError(f"{source.path} {why} no workers to replay. Replay a text_mas or parallel_kv run.")
    settings = settings.following(source.args, given)
    if settings.method.method == "baseline":
        raise UserError("A replay reruns the synthesis, which baseline has none of. Use text_mas or parallel_kv.")
    if settings.folder.resolve().is_relative_to(source.path.resolve()):
        raise UserError("--output_dir must lie outside the source run, which is never written to.")
    is_like_source = settings.is_like(source.args)
    if is_like_source and source.args.get("extra_body") and not settings.engine.extra_body:
        log.warning("The source run had an --extra_body. A replay sends one only if you pass it.")
    replayed = precedents_in(source.args, "the source run", same_model=is_like_source)
    team = EarlierRun.find(settings.folder, settings.output, settings.scale).plan_team(settings, given, replayed)
    tasks = _tasks(source, settings.source.max_samples)
    args = describe_run(settings, team) | _from_source(source)
    same_model = all(args[f"worker_{name}"] == args[name] for name in ("model_name", "model_revision"))

    def sample_for(task: Task) -> Sample:
        mode, live_web = settings.source.source_worker_memory_mode, settings.source.live_web
        return Resynthesis(task, source.row(task.task_id), mode, same_model, live_web)

    return await Execution(tasks, sample_for, team, settings.output, settings.scale).run(settings.folder, args)


@dataclass(frozen=True)
class Resynthesis(Sample):
    stored: Row
    mode: MemoryMode
    same_model: bool
    live_web: bool

    @property
    def file_paths(self) -> list[str]:
        return self.stored.file_paths

    @property
    def stored_agents(self) -> list[AgentRecord]:
        return self.stored.workers

    async def answer(
        self, solver: Solver, toolbox: Toolbox, timeout_sec: float, log: TaskLog, scratch_root: Path | None = None
    ) -> Row:
        calls = [call for agent in self.stored.agents for call in agent.tool_calls]
        tools = with_recordings(toolbox, calls, live_web=self.live_web, lost_files=_lost(self.task))
        return await super().answer(solver, tools, timeout_sec, log, scratch_root)

    async def solve(self, solver: Solver, question: Question) -> float:
        workers = self.stored.workers
        if all(worker.error for worker in workers):
            raise GenerationError(f"The source run has no finished workers for this task: {self.stored.error}")
        opening = solver.opening(question)
        began = time.perf_counter()
        async with rebuild(solver, opening, workers, self.mode, use_tokens=self.same_model) as (branches, anchor):
            rebuild_sec = time.perf_counter() - began
            # On the timeline, the synthesizer follows the stored workers.
            agents = (*workers, *question.log.records)
            ends = [turn.started_sec + turn.seconds for agent in agents for turn in agent.turns]
            question.began = time.perf_counter() - max(ends, default=0.0)
            await solver.synthesize(question, opening, branches, anchor)
        return rebuild_sec


def _tasks(source: RunFolder, max_samples: int) -> list[Task]:
    tasks = []
    for task_id in list(source.offsets)[: max_samples if max_samples > 0 else None]:
        row = source.row(task_id)
        present = tuple(path for path in map(Path, row.file_paths) if path.is_file())
        tasks.append(Task(row.task_id, row.question, row.level, row.gold, present, tuple(row.files)))
    if lost := sum(bool(_lost(task)) for task in tasks):
        log.warning("The attachments of %d tasks are gone. parse_file serves what was recorded; Python has none.", lost)
    return tasks


def _lost(task: Task) -> set[str]:
    return set(task.files) - {path.name for path in task.attachments}


def _from_source(source: RunFolder) -> RunArgs:
    args = source.args
    return {
        "source_run_dir": str(source.path.resolve()),
        "benchmark": summary_of(source).benchmark,
        **{name: args.get(name) for name in ("gaia_config", "split", "dataset_revision")},
        "parallel_kv_num_parallel_agents": max(len(digest.workers_correct) for digest in source.digests.values()),
        # Whose tokens the workers' records hold, also in a replay of a replay.
        "worker_model_name": args.get("worker_model_name", args.get("model_name")),
        "worker_model_revision": args.get("worker_model_revision", args.get("model_revision")),
    }
