"""A fresh run. Everything that can be checked is checked before the model loads."""

from collections.abc import Collection
from dataclasses import replace

from parallel_synthesis.analysis.summary import Summary
from parallel_synthesis.engines.factory import EnginePlan
from parallel_synthesis.gaia.dataset import load_tasks
from parallel_synthesis.runner.answerer import Setup
from parallel_synthesis.runner.answering import Assignment
from parallel_synthesis.runner.execute import Execution
from parallel_synthesis.runner.resuming import EarlierRun
from parallel_synthesis.store.run_args import describe_run
from parallel_synthesis.store.settings import RunSettings
from parallel_synthesis.synthesis.prompting import choose_prompting
from parallel_synthesis.synthesis.recipe import resolve
from parallel_synthesis.tools.reading import check_readers
from parallel_synthesis.tools.settings import Environment
from parallel_synthesis.tools.toolbox import Toolbox


async def run_gaia(settings: RunSettings, given: Collection[str] = ()) -> Summary:
    """`given` names the flags that the user set."""
    if settings.tasks.demo:
        settings = replace(settings, tools=replace(settings.tools, disable_web=True))
    earlier = EarlierRun.find(settings.folder, settings.output, settings.scale)
    settings = replace(settings, engine=earlier.engine_settings(settings.engine))
    with_spans = settings.method.method == "parallel_kv"
    plan = EnginePlan(settings.engine, with_spans=with_spans, user_set=settings.agent.set_by_user(given))
    toolbox = Toolbox.standard(settings.tools, Environment.read())
    task_set = load_tasks(settings.tasks)
    check_readers(path for task in task_set.tasks for path in task.attachments)
    recipe = resolve(settings.method, plan)
    method = settings.method
    prompting = choose_prompting(plan, method.prompts, method.prompt_version, earlier.precedents + recipe.precedents)
    args = describe_run(settings, plan, recipe, prompting.prompts, toolbox) | {
        "benchmark": task_set.benchmark,
        "dataset_revision": task_set.revision,
        "gaia_config": settings.tasks.config_name,
    }
    setup = Setup(recipe, prompting, settings.agent, settings.output.task_timeout)
    execution = Execution(
        task_set.tasks, Assignment, plan, toolbox, setup, settings.tools, settings.output, settings.scale
    )
    return await execution.run(settings.folder, args)
