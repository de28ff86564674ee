"""A replay: the synthesis again, over the workers that a run stored."""

import logging
from dataclasses import asdict
from pathlib import Path

from parallel_synthesis.errors import UserError
from parallel_synthesis.runs.execute import Execution
from parallel_synthesis.runs.price_list import with_tariffs
from parallel_synthesis.runs.request import Request
from parallel_synthesis.runs.resynthesis import Recount, Resynthesis, lost_files
from parallel_synthesis.runs.store.digest import by_task, workers_digest
from parallel_synthesis.runs.store.folder import RunFolder
from parallel_synthesis.spec.differences import differences
from parallel_synthesis.spec.run import RunSpec
from parallel_synthesis.spec.seal import untrusted
from parallel_synthesis.spec.tasks import Selection
from parallel_synthesis.tasks.base import Benchmark
from parallel_synthesis.tasks.corpus_files import load_corpus
from parallel_synthesis.tasks.grader import Grader
from parallel_synthesis.tasks.registry import benchmark_named
from parallel_synthesis.tasks.task import Task, choose
from parallel_synthesis.team.plan import TeamPlan
from parallel_synthesis.team.sample import Sample

log = logging.getLogger(__name__)

_OF_THE_WORKERS = (
    "benchmark", "gaia_config", "with_images", "split", "dataset_revision", "copy_name", "task_file", "corrected_golds",
    "worker_approaches", "worker_model_name", "worker_model_revision",
)  # fmt: skip
_OF_A_VOTE = ("method", "parallel_kv_num_parallel_agents", "worker_memory_mode", "stop_when_agreed")


async def plan_replay(request: Request, source: RunFolder) -> Execution:
    settings, workers = request.settings, request.settings.method.workers
    if settings.folder.resolve().is_relative_to(source.path.resolve()):
        raise UserError("--output_dir must lie outside the source run, which is never written to.")
    if not settings.method.has_workers:
        raise UserError("A replay merges stored workers, which baseline does not. Use vote, text_mas or parallel_kv.")
    if "worker_approaches" in request.given:
        raise UserError("--worker_approaches is for workers, and a replay runs none.")
    if source.spec.method.worker_approaches == "split" and (
        settings.method.stop_when_agreed or not settings.method.has_synthesizer
    ):
        raise UserError("The source's workers had questions of their own, so they cannot vote or agree.")
    if "worker_settings" in request.given:
        raise UserError("A list of workers is for a run. A replay has the stored ones.")
    benchmark = benchmark_named(source.spec.tasks.benchmark or "gaia")
    grader = Grader(benchmark, settings.scoring, settings.tools.python_sandbox, settings.engine.base_url)
    tasks, digests = _tasks(source, settings.selection, workers)
    team: TeamPlan | Recount
    if settings.method.has_synthesizer:
        team, spec = await _plan_team(request, source, benchmark)
    else:
        team, spec = Recount(benchmark, settings.method.stop_when_agreed), _spec_of_a_vote(request, source.spec)
    own, theirs = spec.inputs, source.spec.inputs
    is_same_model = own.worker_model_name == theirs.worker_model_name and (
        theirs.worker_model_revision in (None, own.worker_model_revision)
    )
    spec = spec.changed({name: source.spec.values[name] for name in _OF_THE_WORKERS}, source_digests=digests)
    spec = spec.changed(worker_settings=source.spec.method.worker_settings[:workers])

    def sample_for(task: Task) -> Sample:
        return Resynthesis(task, source.row(task.sample_id), workers, is_same_model, settings.source.live_web)

    spec = with_tariffs(spec.changed(benchmark=benchmark.name), source.spec, request.resumed)
    return Execution(spec, tasks, sample_for, team, grader)


async def _plan_team(request: Request, source: RunFolder, benchmark: Benchmark) -> tuple[TeamPlan, RunSpec]:
    settings, stored, corpus = request.settings.changed(worker_approaches="same"), source.spec, None
    if settings.engine.engine == "openai" and stored.engine.extra_body and not settings.engine.extra_body:
        log.warning("The source run had an --extra_body. A replay sends one only if you pass it.")
    if path := settings.tools.corpus:
        corpus = await load_corpus(path, Path(table) if (table := stored.provenance.task_file) else None)
        # A run folder may come from a stranger, so the path that it names serves only if it holds that run's documents.
        if (
            path == stored.tools.corpus
            and "corpus" not in request.given
            and corpus.digest != stored.inputs.corpus_digest
        ):
            raise UserError(f"The source run's corpus, {path}, has changed since. Name the one to use with --corpus.")
    recorded = () if settings.tools.no_tools else stored.inputs.added_tool_schemas
    try:
        team = TeamPlan(
            settings, (), request.given, request.wordings, type(benchmark), corpus, recorded, request.context_length
        )
        return team, team.spec
    except UserError as error:
        if stored.engine.engine != "openai" or settings.engine.engine != "auto":
            raise
        raise UserError(
            f"The source ran on a server. To use it, pass --engine openai and --base_url. {error}"
        ) from None


def _spec_of_a_vote(request: Request, source: RunSpec) -> RunSpec:
    """No model runs, so the model and the tools are those that the workers had."""
    settings = request.settings
    if settings.scale.uses_ray:
        raise UserError("A replay with --method vote runs no model, so it takes no --replicas or --ray_address.")
    for change in differences(source, RunSpec.of(settings), ignoring=[*_OF_A_VOTE, "engine", "python_sandbox"]):
        if change.name in request.given and change.new != "auto" and change.name not in _own_groups(request):
            raise UserError(f"A replay with --method vote runs no model, so it cannot change --{change.name}.")
    return source.changed(
        _own_groups(request) | {name: settings.values[name] for name in (*_OF_A_VOTE, *untrusted(source))},
        parallel_kv_load_dir=None,
        checkpoint_revision=None,
        kv_layout="auto",
        recompute_share=None,
        min_cached_tokens=None,
        read_transcripts=False,
        worker_settings=(),
        worker_memory_mode="final_output",
        trained_on_tasks=0,
        merged_shards=None,
        stopped_because=None,
        imported=False,
        unrecorded=[name for name in source.provenance.unrecorded if name not in (*_own_groups(request), *_OF_A_VOTE)],
    )


def _own_groups(request: Request) -> dict[str, object]:
    settings = request.settings
    groups = settings.source, settings.selection, settings.output, settings.scale, settings.scoring, settings.cost
    return {name: value for group in groups for name, value in asdict(group).items()}


def _tasks(source: RunFolder, selection: Selection, workers: int) -> tuple[list[Task], dict[str, str]]:
    """In the source's order, with the digest of each one's workers."""
    stored = by_task(source.digests.values())
    chosen = choose([stored[key][0] for key in source.spec.inputs.question_digests if key in stored], selection)
    samples = [each for first in chosen for each in stored[first.task_id] if each.repeat <= (selection.repeats or 1)]
    tasks, digests = [], {}
    for row in (source.row(sample.sample_id) for sample in sorted(samples, key=lambda sample: sample.repeat)):
        tasks.append(Task.of(row))
        digests[row.sample_id] = workers_digest(row.workers[:workers])
    if lost := sum(bool(lost_files(task)) for task in tasks):
        log.warning("The attachments of %d tasks are gone. parse_file serves what was recorded; Python has none.", lost)
    return tasks, digests
