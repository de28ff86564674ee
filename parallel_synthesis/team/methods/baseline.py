"""baseline: one agent answers alone."""

from parallel_synthesis.team.decision import Decision
from parallel_synthesis.team.solver import Question, Solver
from parallel_synthesis.transcript.records import SINGLE_AGENT_ROLE


async def solve(solver: Solver, question: Question) -> Decision:
    conversation = solver.engine.start(solver.opening(question))
    outcome = await solver.agent(question, "Agent", SINGLE_AGENT_ROLE, "single", conversation).run()
    return Decision(outcome.record)
