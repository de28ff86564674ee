"""A fresh run. Everything that can be checked is checked before the model loads."""

from dataclasses import replace

from parallel_synthesis.agent.prompts import Prompts
from parallel_synthesis.engines.factory import EnginePlan
from parallel_synthesis.gaia.dataset import Task, load_tasks
from parallel_synthesis.records import Row
from parallel_synthesis.runs.answering import answer_task
from parallel_synthesis.runs.execute import Execution
from parallel_synthesis.runs.run_args import describe_run
from parallel_synthesis.runs.settings import RunSettings
from parallel_synthesis.runs.summary import Summary
from parallel_synthesis.synthesis.recipe import resolve
from parallel_synthesis.synthesis.solver import Solver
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
    args = describe_run(settings, plan, recipe, prompts, toolbox) | {
        "benchmark": task_set.benchmark,
        "dataset_revision": task_set.revision,
        "gaia_config": settings.tasks.config_name,
        "planned_samples": len(task_set.tasks),
    }

    async def answer(solver: Solver, task: Task) -> Row:
        return await answer_task(task, solver.solve, toolbox, settings.output.task_timeout)

    execution = Execution(task_set.tasks, answer, plan, recipe, prompts, settings.agent, settings.output)
    return await execution.run(settings.folder, args)
