"""text_mas and parallel_kv: a synthesizer reads the workers, as text or from their caches as the layout says."""

from parallel_synthesis.team.decision import Decision
from parallel_synthesis.team.forks import fork, join
from parallel_synthesis.team.planner import split
from parallel_synthesis.team.solver import Question, Solver


async def solve(solver: Solver, question: Question) -> Decision:
    parts = await split(solver, question) if solver.config.approaches == "split" else []
    return await join(solver, question, await fork(solver, question, parts))
