"""Fork and join, with which every method and the library are written."""

import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass, field, replace

from parallel_synthesis.engines.protocol import Span
from parallel_synthesis.system.concurrency import for_each
from parallel_synthesis.team.agent.loop import Agent, Outcome
from parallel_synthesis.team.branch import Branch
from parallel_synthesis.team.decision import Decision, agreed_worker
from parallel_synthesis.team.rebuild import transcript_of
from parallel_synthesis.team.solver import Question, Solver
from parallel_synthesis.team.staging import Staging, staging_for
from parallel_synthesis.transcript.records import WORKER_ROLE_PREFIX, AgentRecord, Message


@dataclass
class Fork:
    branches: list[Branch]
    """Those that failed or were cancelled too."""
    anchor: Span | None = None
    staging: Staging = field(default_factory=Staging)
    ended_at: float = field(default_factory=time.perf_counter)

    @property
    def workers(self) -> list[AgentRecord]:
        return [branch.record for branch in self.branches if branch.record]


class _Agreed(Exception):
    """Stops the workers that are still running."""


async def fork(solver: Solver, question: Question, parts: Sequence[Question] = (), *, stage: bool = True) -> Fork:
    """Runs a worker on each of the `parts`, or else the team's workers on the question, until all have ended or agree.

    With `stage`, the caches of those that end early are made ready for a join on the question, which must follow.
    """
    opening = solver.opening(solver.for_synthesizer(question, []))
    async with AsyncExitStack() as on_failure:
        # Computed before the workers start, who then find it in the prefix cache.
        anchor = (
            await solver.anchor(solver.kv_engine.chat.first_prompt(opening)) if stage and solver.config.layout else None
        )
        staging = staging_for(solver, question, opening, anchor) if stage else Staging()
        await on_failure.enter_async_context(aclosing(staging))
        workers = _workers(solver, question, parts, anchor.prefilled_tokens if anchor else None)
        branches = await _run(solver, question, workers, staging)
        on_failure.pop_all()
    return Fork(branches, anchor, staging)


async def join(solver: Solver, question: Question, forked: Fork) -> Decision:
    """There is no synthesis if enough workers agree, or if all are lost and a synthesizer could only guess."""
    async with aclosing(forked.staging):
        if agreed := agreed_worker(forked.workers, solver.config.stop_when_agreed, solver.benchmark.are_same):
            return Decision(agreed, stopped_when_agreed=True)
        if not any(worker.has_finished for worker in forked.workers):
            return Decision(forked.workers[-1])
        branches = [await with_cache(solver, branch) for branch in forked.branches if branch.text.strip()]
        question = solver.for_synthesizer(question, Fork(branches).workers)
        opening, ended_at = solver.opening(question), forked.ended_at
        given = await solver.input_for(question.text, opening, branches, forked.anchor, forked.staging.staged)
    del forked, branches  # mended caches take the place of the workers' own
    return Decision(await solver.run_synthesizer(question, given, ended_at))


async def with_cache(solver: Solver, branch: Branch) -> Branch:
    """A worker lacks its span if its last reply came from the journal, or was cut behind an invented result.

    The span is then asked for by its tokens, which the engine's prefix cache holds unless it was restarted or is full.
    """
    if branch.span or not (solver.config.layout and branch.text.strip() and branch.record and branch.record.turns):
        return branch
    transcript = transcript_of(branch.record, solver.kv_engine.chat, use_tokens=True)
    shape = solver.span_choice(branch.record.messages)(transcript.outputs)
    return replace(branch, span=await solver.kv_engine.prefill(transcript.token_ids, shape)) if shape else branch


def _workers(
    solver: Solver, question: Question, parts: Sequence[Question], prefilled_tokens: int | None
) -> list[Agent]:
    """`prefilled_tokens` were computed for them beforehand, and count for the first."""
    names = list(question.tools.toolbox.tools)
    approaches = solver.prompts.approaches(names) if solver.config.approaches == "varied" else []
    workers = []
    for place, own in enumerate(parts or [question] * solver.config.num_workers):
        member = solver.crew[place % len(solver.crew)] if solver.crew else solver
        system, task = member.opening(own)
        if approaches and place:  # it stands last, so that all before it is still a shared prefix
            task = Message(role="user", content=f"{task.content}\n\n{approaches[(place - 1) % len(approaches)]}")
        capture = member.span_choice([system, task]) if solver.config.layout else False
        workers.append(
            member.agent(
                replace(own, deadline=question.deadline.for_workers()),
                f"Worker {place + 1}",
                f"{WORKER_ROLE_PREFIX}{place + 1}",
                "worker",
                member.engine.start([system, task], capture=capture),
                prefilled_tokens=None if place else prefilled_tokens,
                assignment=own.text if parts else None,
            )
        )
    return workers


async def _run(solver: Solver, question: Question, workers: Sequence[Agent], staging: Staging) -> list[Branch]:
    log, deadline, opening = question.log, question.deadline.for_workers(), solver.opening(question)
    records = [log.agents[worker.role].record for worker in workers]
    ended: dict[str, Branch | None] = dict.fromkeys(worker.role for worker in workers)

    def have_agreed() -> bool:
        return agreed_worker(records, solver.config.stop_when_agreed, solver.benchmark.are_same) is not None

    def branch_of(outcome: Outcome) -> Branch:
        return replace(solver.text_branch(outcome.record, opening), span=outcome.span)

    async def run(worker: Agent) -> None:
        ended[worker.role] = branch_of(await worker.run())
        if have_agreed():
            raise _Agreed
        staging.carry_on(list(ended.values()))

    with suppress(TimeoutError, _Agreed):  # one slow worker must not cost the others' work
        async with deadline.clock.limit(deadline.seconds_left):
            if not have_agreed():  # they may have, before the task was interrupted
                await for_each(workers, run, len(workers))
    for worker in workers:
        if have_agreed():
            log.cancel(worker.role)
        else:
            log.fail(worker.role, "The task timed out before this worker had finished (--task_timeout).", "out_of_time")
    return [ended[record.role] or branch_of(Outcome(record)) for record in records]
