"""Working through a run's tasks: what a fresh run and a replay share."""

import asyncio
import gc
import resource
from collections.abc import Callable, Sequence
from contextlib import ExitStack, aclosing, closing, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Protocol

from parallel_synthesis.analysis.summary import RunLabel, Summary, summarize
from parallel_synthesis.benchmarks.grader import Grader
from parallel_synthesis.benchmarks.task import Task
from parallel_synthesis.concurrency import for_each
from parallel_synthesis.errors import EngineDead, Stopped, UserError
from parallel_synthesis.events import Event, Replied, TaskStarted
from parallel_synthesis.records import Row, task_key
from parallel_synthesis.runner.cluster.connection import check_ray, connect
from parallel_synthesis.runner.display import Display, print_summary, show_progress
from parallel_synthesis.runner.recount import Recount
from parallel_synthesis.runner.spending import Spending
from parallel_synthesis.sample import Sample
from parallel_synthesis.store.folder import RunFolder
from parallel_synthesis.store.journal import Sitting
from parallel_synthesis.store.run_args import RunArgs
from parallel_synthesis.store.settings import OutputSettings, ScaleSettings
from parallel_synthesis.store.writer import RunStore
from parallel_synthesis.task_log import TaskLog
from parallel_synthesis.team import EngineFacts, TeamPlan
from parallel_synthesis.terminal import say

_ERRORS_IN_A_ROW = 8
_ROWS_GRADED_AT_ONCE = 8


class Answerer(Protocol):
    """Turns samples into rows: a team in this process, replicas of one, or a recount."""

    @property
    def facts(self) -> EngineFacts | None: ...

    async def answer(self, sample: Sample, task_log: TaskLog, start: TaskStarted, scratch_root: Path) -> Row:
        """Logs `start` when the work begins, which may have to wait for memory."""

    async def close(self) -> None: ...


@dataclass(frozen=True)
class Execution:
    tasks: Sequence[Task]
    sample_for: Callable[[Task], Sample]
    team: TeamPlan | Recount
    grader: Grader
    output: OutputSettings
    scale: ScaleSettings

    async def run(self, folder: Path, args: RunArgs) -> Summary:
        """Carries on from the rows in the folder, or in this shard's. Raises Stopped if it ends early."""
        scale = self.scale
        if scale.uses_ray:
            check_ray()
        async with aclosing(self.grader):
            await self.grader.check()
            if scale.num_shards == 1:
                return await self._run(folder, args | {"shard_id": None})
            task_ids = list(dict.fromkeys(task.task_id for task in self.tasks))
            own = set(task_ids[scale.shard_id :: scale.num_shards])
            shard = replace(self, tasks=[task for task in self.tasks if task.task_id in own])
            # So that merge can name what is missing.
            return await shard._run(scale.own_folder(folder), args | {"planned_task_ids": task_ids})

    async def _run(self, folder: Path, args: RunArgs) -> Summary:
        plan = self.team if isinstance(self.team, TeamPlan) else None
        trained_on = (
            plan.config.count_trained_on(task.question for task in self.tasks if task.repeat == 1) if plan else 0
        )
        args = args | {"planned_samples": len(self.tasks), "trained_on_tasks": trained_on}
        label = RunLabel.model_validate(args)
        if warning := label.training_warning:
            say(warning, "yellow")
        store = RunStore(folder, args, overwrite=self.output.overwrite)
        with ExitStack() as stack:
            stack.callback(lambda: store.close(summarize(list(store.digests.values()), label)))
            pending = self._pending(store)
            store.carry_on()
            if plan:
                say(str(plan.prompting))
            unfinished = len(store.journal.tasks())
            if store.digests or unfinished:
                begun = f" ({unfinished} of them begun)" if unfinished else ""
                say(f"Resuming: {len(self.tasks) - len(pending)} tasks are done, {len(pending)} to go{begun}.")
            try:
                await self._grade_stored_rows(store, pending)
                if pending:
                    budget = args.get("budget")
                    share = None if budget is None else budget / self.scale.num_shards
                    await self._work_through(pending, store, Spending(store, label, share))
            except (asyncio.CancelledError, KeyboardInterrupt, UserError) as cause:
                fault = cause if isinstance(cause, UserError) else None
                if fault and not store.digests and not store.journal.has_replies:
                    raise
                raise Stopped(fault, len(store.digests), has_begun=store.has_begun) from cause
        summary = summarize(list(store.digests.values()), label)
        print_summary(summary)
        say(f"Run folder: {folder}")
        if 0 < summary.samples == summary.status_counts["error"]:
            raise UserError("Every task failed. The same command tries them again.")
        return summary

    def _pending(self, store: RunStore) -> list[Task]:
        """New tasks first, so that ones that always fail cannot keep the rest from running."""
        by_id = {task.sample_id: task for task in self.tasks}
        for task_id, digest in store.digests.items():
            task = by_id.get(task_id)
            if task is None and digest.task_id in by_id:
                change = "is a repeat beyond --repeats"
            elif task is None:
                change = "is not among the tasks now (see --max_samples and --task_ids)"
            elif digest.task_key != task_key(task.question, task.files):
                change = "has another question or attachment now"
            elif task.gold_key not in (digest.gold_key, *digest.earlier_gold_keys):
                change = "has another answer now, which `rescore --tasks` would apply"
            else:
                continue
            raise UserError(f"Task {task_id} in {store.folder} {change}. Pass another --output_dir, or --overwrite.")
        begun = {start.task_id for journal in store.journal.tasks() if (start := journal.start)}
        again = [
            by_id[task_id]
            for task_id, digest in store.digests.items()
            if digest.status == "error" or task_id in begun or (digest.is_degraded and self.output.redo_degraded)
        ]
        if any(task.gold_key != store.digests[task.sample_id].gold_key for task in again):
            stored = RunFolder(store.folder)  # its gold answers have been corrected since
            again = [task.with_gold_of(stored.row(task.sample_id)) for task in again]
        return [task for task in self.tasks if task.sample_id not in store.digests] + again

    async def _grade_stored_rows(self, store: RunStore, pending: list[Task]) -> None:
        """Those on which the scorer failed, or that another one scored. Their agents need not run again."""
        redone = {task.sample_id for task in pending}
        task_ids = [
            task_id
            for task_id, digest in store.digests.items()
            if task_id not in redone and (digest.scoring_error or digest.scorer not in (None, self.grader.label))
        ]
        if not task_ids:
            return
        say(f"Scoring {len(task_ids)} stored rows ({self.grader.label}).")
        stored = RunFolder(store.folder)

        async def grade(task_id: str) -> None:
            await self.grader.grade(row := stored.row(task_id))
            store.append(row)

        await for_each(task_ids, grade, _ROWS_GRADED_AT_ONCE)

    async def _work_through(self, pending: list[Task], store: RunStore, spending: Spending) -> None:
        if spending.is_overspent:
            raise spending.refusal
        usual = self.team.engine.default_concurrency if isinstance(self.team, TeamPlan) else _ROWS_GRADED_AT_ONCE
        concurrency = self.output.concurrency or usual
        _allow_open_files()
        team = await self._open(concurrency)
        gc.freeze()  # the libraries are loaded and stay, so the collector need not walk them again and again
        errors_in_a_row = 0

        async def work(task: Task) -> None:
            nonlocal errors_in_a_row
            row = await self._answer(task, team, store, display, spending)
            errors_in_a_row = errors_in_a_row + (row.attempt == 1) if row.status == "error" else 0
            if errors_in_a_row >= _ERRORS_IN_A_ROW:
                raise EngineDead(f"{errors_in_a_row} tasks in a row have failed, the last with: {row.error}")

        try:
            store.journal.begin(Sitting(lines_before=store.num_lines, pending=len(pending)))
            with show_progress(
                store, len(self.tasks), len(pending), spending, with_turns=self.output.print_intermediate
            ) as display:
                # Past the budget the work is cancelled as by Ctrl-C, and the journal keeps every reply.
                async with asyncio.timeout(None) as limit:
                    spending.on_overspent = lambda: None if limit.expired() else limit.reschedule(0)
                    await for_each(pending, work, concurrency * (self.scale.replicas or 1))
        except TimeoutError:
            if spending.is_overspent:
                raise spending.refusal from None
            raise
        finally:
            await team.close()

    async def _answer(self, task: Task, team: Answerer, store: RunStore, display: Display, spending: Spending) -> Row:
        """From the task's last event in the journal, or from its start, until its row is safe."""
        earlier = store.digests.get(task.sample_id)
        key, attempt = task_key(task.question, task.files), earlier.attempt + 1 if earlier else 1
        journal = store.journal.of_task(task.sample_id)
        if (start := journal.start) and start.task_key != key:  # the question has been edited since
            journal.discard()

        def note_facts() -> None:
            if team.facts:
                store.update_args(asdict(team.facts))

        def on_event(event: Event) -> None:
            if isinstance(event, Replied) and len(task_log.agents[event.role].record.turns) == 1:
                note_facts()  # a resume must know the tool format that this reply was written in
            journal.append(event)
            spending.count(task.sample_id, event)
            display.show_event(task, task_log, event)

        with closing(journal):
            task_log = TaskLog(journal.read(), on_event)
            start = TaskStarted(task_id=task.sample_id, task_key=key, attempt=attempt, question=task.question)
            row = await team.answer(self.sample_for(task), task_log, start, journal.scratch_root)
        row.attempt, row.earlier_usage = attempt, spending.usage_of(earlier) if earlier else None
        note_facts()
        await self.grader.grade(row)
        store.append(row)
        spending.settle(store.digests[row.sample_id])
        journal.discard()
        display.show_row(row)
        return row

    async def _open(self, concurrency: int) -> Answerer:
        if isinstance(self.team, Recount):
            return self.team
        if not self.scale.uses_ray:
            return await self.team.open()
        connect(self.scale.ray_address)
        from parallel_synthesis.runner.cluster.replicas import Replicas

        return Replicas(self.team, self.scale.replicas or 1, concurrency)


def _allow_open_files() -> None:
    """Each running task has a journal, and each agent may have an interpreter. The usual limit is 1,024."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
