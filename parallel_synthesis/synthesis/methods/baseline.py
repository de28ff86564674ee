"""baseline: one agent answers alone."""

from parallel_synthesis.records import SINGLE_AGENT_ROLE
from parallel_synthesis.synthesis.methods.base import Decision, Method
from parallel_synthesis.synthesis.solver import Question, Solver


class Baseline(Method):
    name = "baseline"
    has_workers = has_synthesizer = False

    async def solve(self, solver: Solver, question: Question) -> Decision:
        conversation = solver.engine.start(solver.opening(question))
        outcome = await solver.agent(question, "Agent", SINGLE_AGENT_ROLE, conversation).run()
        return Decision(outcome.record)
