"""A replay: the synthesis again, over the workers that a run stored."""

import logging
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from parallel_synthesis.analysis.summary import Summary, summary_of
from parallel_synthesis.benchmarks.corpus_files import load_corpus
from parallel_synthesis.benchmarks.grader import Grader
from parallel_synthesis.benchmarks.registry import benchmark_named
from parallel_synthesis.benchmarks.settings import choose
from parallel_synthesis.benchmarks.task import Task
from parallel_synthesis.errors import UserError
from parallel_synthesis.runner.execute import Execution
from parallel_synthesis.runner.idle_flags import check_idle_flags
from parallel_synthesis.runner.recount import Recount, describe_recount
from parallel_synthesis.runner.resuming import EarlierRun
from parallel_synthesis.runner.resynthesis import Resynthesis, lost_files
from parallel_synthesis.sample import Sample
from parallel_synthesis.store.digest import by_task
from parallel_synthesis.store.folder import RunFolder
from parallel_synthesis.store.replay_settings import ReplaySettings, SourceSettings
from parallel_synthesis.store.run_args import RunArgs, describe_run, precedents_in, upgraded
from parallel_synthesis.synthesis.methods.registry import METHODS, check_flags
from parallel_synthesis.tools.corpus import Corpus

log = logging.getLogger(__name__)


async def run_replay(settings: ReplaySettings, given: Collection[str] = ()) -> Summary:
    """`given` names the flags that the user set; the others follow the source run."""
    source = RunFolder(settings.source.source_run_dir)
    settings = _with_workers_of(source, settings.following(upgraded(source.args), given), given)
    if settings.folder.resolve().is_relative_to(source.path.resolve()):
        raise UserError("--output_dir must lie outside the source run, which is never written to.")
    earlier = EarlierRun.find(settings.folder, settings.output, settings.scale)
    settings = replace(
        settings,
        source=_with_repeats_of(source, settings.source),
        scoring=settings.scoring.following(earlier.args, source.args),
        cost=settings.cost.following(earlier.args, source.args if settings.is_same_model(source.args) else {}),
    )
    check_idle_flags(settings, given, is_resumed=bool(earlier.args))
    benchmark = benchmark_named(summary_of(source).benchmark)
    grader = Grader(benchmark, settings.scoring, settings.tools.python_sandbox, settings.engine.base_url)
    tasks, num_workers = _tasks(source, settings.source), settings.method.parallel_kv_num_parallel_agents

    if not METHODS[settings.method.method].has_synthesizer:
        recount = Recount(source, num_workers, settings.method.stop_when_agreed, benchmark)
        execution = Execution(tasks, Sample, recount, grader, settings.output, settings.scale)
        return await execution.run(settings.folder, describe_recount(settings, source, given) | _from_source(source))

    is_like_source = settings.is_like(source.args)
    if is_like_source and source.args.get("extra_body") and not settings.engine.extra_body:
        log.warning("The source run had an --extra_body. A replay sends one only if you pass it.")
    replayed = precedents_in(source.args, "the source run", same_model=is_like_source)
    recorded_tools = [] if settings.tools.no_tools else source.args.get("added_tool_schemas", [])
    corpus = await _corpus(settings, source, given)
    team = earlier.plan_team(settings, given, benchmark, corpus, replayed, recorded_tools)
    args = describe_run(settings, team) | _from_source(source)
    same_model = all(args[f"worker_{name}"] == args[name] for name in ("model_name", "model_revision"))

    def sample_for(task: Task) -> Sample:
        return Resynthesis(task, source.row(task.sample_id), num_workers, same_model, settings.source.live_web)

    return await Execution(tasks, sample_for, team, grader, settings.output, settings.scale).run(settings.folder, args)


def _with_workers_of(source: RunFolder, settings: ReplaySettings, given: Collection[str]) -> ReplaySettings:
    """All the workers that were stored, unless fewer are asked for."""
    stored = max((digest.num_workers for digest in source.digests.values()), default=0)
    if not stored:
        why = "is a baseline run, with" if summary_of(source).method == "baseline" else "has"
        raise UserError(f"{source.path} {why} no workers to replay. Replay a vote, text_mas or parallel_kv run.")
    method = settings.method
    if not METHODS[method.method].has_workers:
        raise UserError("A replay merges stored workers, which baseline does not. Use vote, text_mas or parallel_kv.")
    if "worker_approaches" in given:
        raise UserError("--worker_approaches is for workers, and a replay runs none.")
    wanted = method.parallel_kv_num_parallel_agents if "parallel_kv_num_parallel_agents" in given else stored
    if wanted > stored:
        raise UserError(f"--parallel_kv_num_parallel_agents {wanted}: {source.path} has only {stored} workers.")
    check_flags(method := replace(method, parallel_kv_num_parallel_agents=wanted))
    return replace(settings, method=method)


def _with_repeats_of(source: RunFolder, settings: SourceSettings) -> SourceSettings:
    stored = max(digest.repeat for digest in source.digests.values())
    if (settings.repeats or 0) > stored:
        raise UserError(f"--repeats {settings.repeats}: {source.path} has workers for only {stored}. Extend it first.")
    return replace(settings, repeats=settings.repeats or stored)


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
    stored = by_task(source.digests.values())
    chosen = choose([repeats[0] for repeats in stored.values()], settings.task_ids, settings.max_samples)
    digests = (
        digest for first in chosen for digest in stored[first.task_id] if digest.repeat <= (settings.repeats or 1)
    )
    tasks = [Task.of(source.row(digest.sample_id)) for digest in sorted(digests, key=lambda digest: digest.repeat)]
    if lost := sum(bool(lost_files(task)) for task in tasks):
        log.warning("The attachments of %d tasks are gone. parse_file serves what was recorded; Python has none.", lost)
    return tasks


def _from_source(source: RunFolder) -> RunArgs:
    args = source.args
    return {
        "source_run_dir": str(source.path.resolve()),
        "benchmark": summary_of(source).benchmark,
        **{name: args.get(name) for name in ("gaia_config", "split", "dataset_revision", "copy_name", "task_file")},
        "worker_approaches": args.get("worker_approaches", "same"),
        # Whose tokens the workers' records hold, also in a replay of a replay.
        "worker_model_name": args.get("worker_model_name", args.get("model_name")),
        "worker_model_revision": args.get("worker_model_revision", args.get("model_revision")),
    }
