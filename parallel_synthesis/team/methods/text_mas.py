"""text_mas: a synthesizer reads the workers as text."""

from parallel_synthesis.team.solver import Question, Solver
from parallel_synthesis.team.workers import Decision, decided_by_workers, run_workers


async def solve(solver: Solver, question: Question) -> Decision:
    opening = solver.opening(question)
    workers = [outcome.record for outcome in await run_workers(solver, question, opening)]
    if decision := decided_by_workers(solver, workers):
        return decision
    branches = [solver.text_branch(worker, opening) for worker in workers if worker.has_finished]
    return Decision(await solver.synthesize(question, opening, branches, None))
