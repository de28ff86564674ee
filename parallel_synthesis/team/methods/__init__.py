"""The methods, one to a file. Each says which agents start, what each is given, and which answer counts."""

from collections.abc import Awaitable, Callable

from parallel_synthesis.team.decision import Decision
from parallel_synthesis.team.methods import baseline, synthesis, vote
from parallel_synthesis.team.solver import Question, Solver
from parallel_synthesis.transcript.records import MethodName

METHODS: dict[MethodName, Callable[[Solver, Question], Awaitable[Decision]]] = {
    "baseline": baseline.solve,
    "vote": vote.solve,
    "text_mas": synthesis.solve,
    "parallel_kv": synthesis.solve,
}
