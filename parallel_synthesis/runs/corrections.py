"""Corrected gold answers for a stored run, from a task file or from a table of ids and answers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from parallel_synthesis.errors import UserError
from parallel_synthesis.runs.store.folder import RunFolder
from parallel_synthesis.tasks.base import Benchmark
from parallel_synthesis.tasks.gaia import Gaia
from parallel_synthesis.tasks.gaia_files import find_table
from parallel_synthesis.tasks.gaia_table import read_gold_table, read_task_table
from parallel_synthesis.tasks.loading import read_tasks
from parallel_synthesis.tasks.task import Task

Corrections = dict[str, Task]
"""By the run's task ids. Only what makes up the gold answer is taken from each."""


def from_task_file(run: RunFolder, benchmark: Benchmark, path: Path) -> Corrections:
    """It may hold some of the run's tasks, or more. They are found by their question, since ids can be mere places."""
    if isinstance(benchmark, Gaia):
        rows = read_task_table(find_table(path, run.spec.tasks.gaia_split))
        tasks = [Task(row.task_id, row.question, gold=row.gold) for row in rows]
    else:
        tasks = read_tasks(benchmark, path)
    tasks = [task for task in tasks if task.gold is not None]
    wordings = Counter(_wording(task.question) for task in tasks)
    by_question = {_wording(task.question): task for task in tasks if wordings[_wording(task.question)] == 1}
    by_id = {task.task_id: task for task in tasks}
    stored = {row.task_id: _wording(row.question) for row in run.rows()}
    times_asked = Counter(stored.values())
    corrections = {}
    for task_id, question in stored.items():
        if task_id in by_id and _wording(by_id[task_id].question) == question:
            corrections[task_id] = by_id[task_id]
        elif question in by_question and times_asked[question] == 1:
            corrections[task_id] = by_question[question]
        elif task_id in by_id and not task_id.startswith(f"{benchmark.name}-"):
            raise UserError(f"Task {task_id} has another question in {path}, so the stored answer is not to it.")
    if not corrections:
        raise UserError(f"{path} has a gold answer for none of the run's tasks.")
    return corrections


def from_gold_table(run: RunFolder, benchmark: Benchmark, path: Path) -> Corrections:
    if benchmark.runs_code:
        raise UserError(f"{benchmark.title} has tests, not gold answers. Pass corrected ones with --tasks.")
    golds = read_gold_table(path)
    stored = {digest.task_id: key for key, digest in run.digests.items()}
    if unknown := [task_id for task_id in golds if task_id not in stored]:
        raise UserError(f"{path}: the run has no task {unknown[0]}.")
    return {task_id: _with_gold(Task.of(run.row(stored[task_id])), gold) for task_id, gold in golds.items()}


def _with_gold(task: Task, gold: str) -> Task:
    """The old answer's aliases go with it."""
    return task if gold == task.gold else replace(task, gold=gold, gold_aliases=())


def _wording(question: str) -> Sequence[str]:
    return tuple(question.split())
