"""A fresh run. Everything that can be checked is checked before the model loads."""

import logging
from collections.abc import Collection
from dataclasses import replace

from parallel_synthesis.analysis.summary import Summary
from parallel_synthesis.benchmarks.corpus_files import load_corpus
from parallel_synthesis.benchmarks.grader import Grader
from parallel_synthesis.benchmarks.loading import load_tasks
from parallel_synthesis.benchmarks.registry import benchmark_named
from parallel_synthesis.benchmarks.task import Task
from parallel_synthesis.errors import UserError
from parallel_synthesis.runner.execute import Execution
from parallel_synthesis.runner.idle_flags import check_idle_flags
from parallel_synthesis.runner.resuming import EarlierRun
from parallel_synthesis.sample import Sample
from parallel_synthesis.store.run_args import describe_run
from parallel_synthesis.store.settings import RunSettings
from parallel_synthesis.tools.look import Look
from parallel_synthesis.tools.readers.formats import IMAGE, format_of
from parallel_synthesis.tools.reading import check_readers

log = logging.getLogger(__name__)


async def run_benchmark(settings: RunSettings, given: Collection[str] = ()) -> Summary:
    """`given` names the flags that the user set."""
    if settings.tasks.demo:
        settings = replace(settings, tools=replace(settings.tools, disable_web=True))
    earlier = EarlierRun.find(settings.folder, settings.output, settings.scale)
    settings = replace(
        settings,
        tasks=replace(settings.tasks, repeats=settings.tasks.repeats or earlier.repeats),
        scoring=settings.scoring.following(earlier.args),
        cost=settings.cost.following(earlier.args),
    )
    check_idle_flags(settings, given, is_resumed=bool(earlier.args))
    is_same_benchmark = earlier.args.get("benchmark") == settings.tasks.benchmark
    task_set = load_tasks(settings.tasks, earlier.args.get("dataset_revision") if is_same_benchmark else None)
    benchmark, tools = benchmark_named(task_set.benchmark), settings.tools
    grader = Grader(benchmark, settings.scoring, tools.python_sandbox, settings.engine.base_url)
    corpus = await load_corpus(tools.corpus, task_set.table) if tools.corpus else None
    team = earlier.plan_team(settings, given, benchmark, corpus)
    if "parse_file" in team.toolbox.tools:
        check_readers(path for task in task_set.tasks for path in task.attachments)
    pictured = sum(any(format_of(name) is IMAGE for name in task.files) for task in task_set.tasks)
    if pictured and Look.name not in team.toolbox.tools:
        log.warning(
            "%d of %d tasks have pictures, of which agents get at most the text that OCR finds. "
            "Pass --vision_model, --vision_base_url or --send_images.",
            pictured,
            len(task_set.tasks),
        )
    args = describe_run(settings, team) | {
        "benchmark": task_set.benchmark,
        "split": task_set.split,
        "dataset_revision": task_set.revision,
        "copy_name": task_set.copy_name,
        "task_file": task_set.table and str(task_set.table.resolve()),
        "gaia_config": settings.tasks.config_name,
    }
    execution = Execution(_repeated(task_set.tasks, settings), Sample, team, grader, settings.output, settings.scale)
    return await execution.run(settings.folder, args)


def _repeated(tasks: list[Task], settings: RunSettings) -> list[Task]:
    """One round after another, so that a run which stops early has done each task about as often."""
    repeats = settings.tasks.repeats or 1
    if repeats > 1 and settings.agent.temperature == 0:
        log.warning("At --temperature 0, repeats differ only where the engine or a tool does.")
    samples = [replace(task, repeat=repeat) for repeat in range(1, repeats + 1) for task in tasks]
    ids = {task.task_id for task in tasks}
    if clash := next((task for task in samples if task.repeat > 1 and task.sample_id in ids), None):
        raise UserError(f"The task id {clash.sample_id} is also the name of a repeat of {clash.task_id}. Rename it.")
    return samples
