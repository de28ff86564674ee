"""A whole run. Everything that can be checked is checked before the model loads."""

from contextlib import closing
from dataclasses import replace

from parallel_synthesis.agent.prompts import Prompts
from parallel_synthesis.engines.factory import EnginePlan
from parallel_synthesis.gaia.dataset import Task, load_tasks
from parallel_synthesis.runs.answering import answer_task
from parallel_synthesis.runs.display import print_summary, show_progress
from parallel_synthesis.runs.run_args import describe_run
from parallel_synthesis.runs.schedule import for_each
from parallel_synthesis.runs.settings import RunSettings
from parallel_synthesis.runs.store import RunStore
from parallel_synthesis.runs.summary import Summary
from parallel_synthesis.synthesis.recipe import resolve
from parallel_synthesis.synthesis.solver import Solver
from parallel_synthesis.terminal import console
from parallel_synthesis.tools.reading import check_readers
from parallel_synthesis.tools.settings import Environment
from parallel_synthesis.tools.toolbox import Toolbox


async def run_gaia(settings: RunSettings) -> Summary:
    if settings.tasks.demo:
        settings = replace(settings, tools=replace(settings.tools, disable_web=True))
    plan = EnginePlan(settings.engine, with_spans=settings.method.method == "parallel_kv")
    prompts = Prompts(settings.method.prompts)
    toolbox = Toolbox.standard(settings.tools, Environment.read())
    task_set = load_tasks(settings.tasks)
    check_readers(path for task in task_set.tasks for path in task.attachments)
    recipe = resolve(settings.method, plan)
    args = describe_run(
        settings, plan, recipe, prompts, toolbox,
        benchmark=task_set.benchmark, dataset_revision=task_set.revision,
        gaia_config=settings.tasks.config_name, planned_samples=len(task_set.tasks),
    )  # fmt: skip
    output = settings.output
    with closing(RunStore(settings.folder, args, overwrite=output.overwrite)) as store:
        engine = await plan.open(recipe.loras)
        solver = Solver(engine, recipe, prompts, settings.agent)
        try:
            with show_progress(
                store,
                len(task_set.tasks),
                lambda: engine.generated_tokens,
                with_turns=output.print_intermediate,
            ) as report:

                async def work(task: Task) -> None:
                    row = await answer_task(task, solver.solve, toolbox, output.task_timeout)
                    store.append(row)
                    report(row)

                await for_each(task_set.tasks, work, output.concurrency or (4 if plan.name == "transformers" else 16))
        finally:
            await engine.close()
    summary = store.summary()
    print_summary(summary)
    console.print(f"Run folder: {settings.folder}", soft_wrap=True)
    return summary
