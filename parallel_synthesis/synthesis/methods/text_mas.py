"""text_mas: a synthesizer reads the workers as text."""

from parallel_synthesis.synthesis.methods.base import Decision, Method, decided_by_workers
from parallel_synthesis.synthesis.solver import Question, Solver
from parallel_synthesis.synthesis.workers import run_workers


class TextMas(Method):
    name = "text_mas"

    async def solve(self, solver: Solver, question: Question) -> Decision:
        opening = solver.opening(question)
        workers = [outcome.record for outcome in await run_workers(solver, question, opening)]
        if decision := decided_by_workers(solver, workers):
            return decision
        branches = [solver.text_branch(worker, opening) for worker in workers if worker.has_finished]
        return Decision(await solver.synthesize(question, opening, branches, None))
