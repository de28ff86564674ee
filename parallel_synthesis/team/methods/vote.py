"""vote: the answer that most workers give counts, and no synthesizer runs."""

from collections.abc import Sequence

from parallel_synthesis.team.decision import Decision, agreed_worker
from parallel_synthesis.team.forks import fork
from parallel_synthesis.team.solver import Question, Solver
from parallel_synthesis.transcript.records import AgentRecord
from parallel_synthesis.transcript.voting import AreSame, Tally


async def solve(solver: Solver, question: Question) -> Decision:
    workers = (await fork(solver, question)).workers
    return count_votes(workers, solver.config.stop_when_agreed, solver.benchmark.are_same)


def count_votes(workers: Sequence[AgentRecord], stop_when_agreed: int | None, are_same: AreSame) -> Decision:
    if agreed := agreed_worker(workers, stop_when_agreed, are_same):
        return Decision(agreed, stopped_when_agreed=True)
    place = Tally.of([worker.final_answer for worker in workers], are_same).winner
    if place is not None:
        return Decision(workers[place])
    # With no answer at all, the task has failed only if every worker has.
    return Decision(next((worker for worker in workers if worker.has_finished), workers[-1]))
