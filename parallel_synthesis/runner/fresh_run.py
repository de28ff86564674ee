"""A fresh run. Everything that can be checked is checked before the model loads."""

from collections.abc import Collection
from dataclasses import replace

from parallel_synthesis.analysis.summary import Summary
from parallel_synthesis.gaia.dataset import load_tasks
from parallel_synthesis.runner.execute import Execution
from parallel_synthesis.runner.resuming import EarlierRun
from parallel_synthesis.sample import Sample
from parallel_synthesis.store.run_args import describe_run
from parallel_synthesis.store.settings import RunSettings
from parallel_synthesis.tools.reading import check_readers


async def run_gaia(settings: RunSettings, given: Collection[str] = ()) -> Summary:
    """`given` names the flags that the user set."""
    if settings.tasks.demo:
        settings = replace(settings, tools=replace(settings.tools, disable_web=True))
    team = EarlierRun.find(settings.folder, settings.output, settings.scale).plan_team(settings, given)
    task_set = load_tasks(settings.tasks)
    check_readers(path for task in task_set.tasks for path in task.attachments)
    args = describe_run(settings, team) | {
        "benchmark": task_set.benchmark,
        "dataset_revision": task_set.revision,
        "gaia_config": settings.tasks.config_name,
    }
    return await Execution(task_set.tasks, Sample, team, settings.output, settings.scale).run(settings.folder, args)
