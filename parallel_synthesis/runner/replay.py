"""A replay: the synthesis again, over the workers that a run stored."""

import logging
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from parallel_synthesis.analysis.summary import Summary, summary_of
from parallel_synthesis.benchmarks.corpus_files import load_corpus
from parallel_synthesis.benchmarks.grader import Grader
from parallel_synthesis.benchmarks.registry import benchmark_named
from parallel_synthesis.benchmarks.settings import choose
from parallel_synthesis.benchmarks.task import Task
from parallel_synthesis.errors import GenerationError, UserError
from parallel_synthesis.records import AgentRecord, Row
from parallel_synthesis.runner.execute import Execution
from parallel_synthesis.runner.resuming import EarlierRun
from parallel_synthesis.sample import Sample
from parallel_synthesis.store.folder import RunFolder
from parallel_synthesis.store.replay_settings import ReplaySettings, SourceSettings
from parallel_synthesis.store.run_args import RunArgs, describe_run, precedents_in
from parallel_synthesis.synthesis.memory_modes import MemoryMode
from parallel_synthesis.synthesis.rebuild import rebuild
from parallel_synthesis.synthesis.solver import Question, Solver
from parallel_synthesis.task_log import TaskLog
from parallel_synthesis.tools.corpus import Corpus
from parallel_synthesis.tools.recorded import with_recordings
from parallel_synthesis.tools.toolbox import Toolbox
from parallel_synthesis.tools.web.leaks import LeakGuard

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
    earlier = EarlierRun.find(settings.folder, settings.output, settings.scale)
    settings = replace(settings, scoring=settings.scoring.following(earlier.args, source.args))
    benchmark = benchmark_named(summary_of(source).benchmark)
    grader = Grader(benchmark, settings.scoring, settings.tools.python_sandbox, settings.engine.base_url)
    team = earlier.plan_team(settings, given, benchmark, await _corpus(settings, source, given), replayed)
    tasks = _tasks(source, settings.source)
    args = describe_run(settings, team) | _from_source(source)
    same_model = all(args[f"worker_{name}"] == args[name] for name in ("model_name", "model_revision"))

    def sample_for(task: Task) -> Sample:
        mode, live_web = settings.source.source_worker_memory_mode, settings.source.live_web
        return Resynthesis(task, source.row(task.task_id), mode, same_model, live_web)

    return await Execution(tasks, sample_for, team, grader, settings.output, settings.scale).run(settings.folder, args)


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
        self,
        solver: Solver,
        toolbox: Toolbox,
        leaks: LeakGuard,
        timeout_sec: float,
        log: TaskLog,
        scratch_root: Path | None = None,
    ) -> Row:
        calls = [call for agent in self.stored.agents for call in agent.tool_calls]
        tools = with_recordings(toolbox, calls, live_web=self.live_web, lost_files=_lost(self.task))
        return await super().answer(solver, tools, leaks, timeout_sec, log, scratch_root)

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


async def _corpus(settings: ReplaySettings, source: RunFolder, given: Collection[str]) -> Corpus | None:
    """A run folder may come from a stranger, so the path that it names serves only if it holds that run's documents."""
    if not (path := settings.tools.corpus):
        return None
    table = source.args.get("task_file")
    corpus = await load_corpus(path, Path(table) if table else None)
    if "corpus" not in given and corpus.digest != source.args.get("corpus_digest"):
        raise UserError(f"The source run's corpus, {path}, has changed since. Name the one to use with --corpus.")
    return corpus


def _tasks(source: RunFolder, settings: SourceSettings) -> list[Task]:
    chosen = choose(list(source.digests.values()), settings.task_ids, settings.max_samples)
    tasks = [Task.of(source.row(digest.task_id)) for digest in chosen]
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
        **{name: args.get(name) for name in ("gaia_config", "split", "dataset_revision", "copy_name", "task_file")},
        "parallel_kv_num_parallel_agents": max(len(digest.workers_correct) for digest in source.digests.values()),
        # Whose tokens the workers' records hold, also in a replay of a replay.
        "worker_model_name": args.get("worker_model_name", args.get("model_name")),
        "worker_model_revision": args.get("worker_model_revision", args.get("model_revision")),
    }
