"""Runs a question's workers side by side, until all have ended or enough of them agree."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from parallel_synthesis.engines.protocol import ChooseSpan
from parallel_synthesis.system.concurrency import for_each
from parallel_synthesis.team.agent.loop import Agent, Outcome
from parallel_synthesis.team.solver import Question, Solver
from parallel_synthesis.transcript.records import WORKER_ROLE_PREFIX, AgentRecord, Message
from parallel_synthesis.transcript.voting import AreSame, Tally


@dataclass(frozen=True)
class Decision:
    agent: AgentRecord
    """Its answer counts. If it failed, the task has failed."""
    stopped_when_agreed: bool = False
    rebuild_sec: float | None = None


class _Agreed(Exception):
    """Stops the workers that are still running."""


async def run_workers(
    solver: Solver,
    question: Question,
    opening: Sequence[Message],
    capture: ChooseSpan | None = None,
    prefilled_tokens: int | None = None,
    on_progress: Callable[[list[Outcome | None]], None] | None = None,
) -> list[Outcome]:
    """One outcome for each worker. `prefilled_tokens` were computed for them beforehand, and count for the first.

    `on_progress` is given their outcomes whenever one has ended, with None for those that still run.
    """
    question, log = replace(question, deadline=question.deadline.for_workers()), question.log
    workers = [
        solver.agent(
            question,
            f"Worker {number}",
            f"{WORKER_ROLE_PREFIX}{number}",
            "worker",
            solver.engine.start(messages, capture=capture or False),
            prefilled_tokens=prefilled_tokens if number == 1 else None,
        )
        for number, messages in enumerate(_openings(solver, question, opening), 1)
    ]
    outcomes = {worker.role: Outcome(log.agents[worker.role].record) for worker in workers}
    ended: dict[str, Outcome | None] = dict.fromkeys(outcomes)

    def have_agreed() -> bool:
        records = [outcome.record for outcome in outcomes.values()]
        return agreed_worker(records, solver.config.stop_when_agreed, solver.benchmark.are_same) is not None

    async def run(worker: Agent) -> None:
        outcomes[worker.role] = await worker.run()
        if have_agreed():
            raise _Agreed
        ended[worker.role] = outcomes[worker.role]
        if on_progress:
            on_progress(list(ended.values()))

    with suppress(TimeoutError, _Agreed):  # one slow worker must not cost the others' work
        async with question.deadline.clock.limit(question.deadline.seconds_left):
            if not have_agreed():  # they may have, before the task was interrupted
                await for_each(workers, run, len(workers))
    for worker in workers:
        if have_agreed():
            log.cancel(worker.role)
        else:
            log.fail(worker.role, "The task timed out before this worker had finished (--task_timeout).")
    return list(outcomes.values())


def decided_by_workers(solver: Solver, workers: Sequence[AgentRecord]) -> Decision | None:
    """There is no synthesis if enough workers agree, or if all are lost and a synthesizer could only guess."""
    if agreed := agreed_worker(workers, solver.config.stop_when_agreed, solver.benchmark.are_same):
        return Decision(agreed, stopped_when_agreed=True)
    return None if any(worker.has_finished for worker in workers) else Decision(workers[-1])


def agreed_worker(workers: Sequence[AgentRecord], needed: int | None, are_same: AreSame) -> AgentRecord | None:
    """The first of the workers whose answer was the first to have `needed` votes; None if none has."""
    if needed is None:
        return None
    by_end = sorted((worker for worker in workers if worker.final_answer), key=lambda worker: worker.ended_sec)
    groups = Tally.of([worker.final_answer for worker in by_end], are_same).groups
    for place, group in enumerate(groups):
        if groups[: place + 1].count(group) == needed:
            return by_end[groups.index(group)]
    return None


def _openings(solver: Solver, question: Question, opening: Sequence[Message]) -> list[Sequence[Message]]:
    """An approach stands last, so that all before it is still a shared prefix. The first worker has none."""
    num_workers = solver.config.num_workers
    approaches = (
        solver.prompts.approaches(list(question.tools.toolbox.tools)) if solver.config.varied_approaches else []
    )
    if not approaches:
        return [opening] * num_workers
    system, task = opening
    others = [approaches[number % len(approaches)] for number in range(num_workers - 1)]
    return [opening, *([system, Message(role="user", content=f"{task.content}\n\n{each}")] for each in others)]
