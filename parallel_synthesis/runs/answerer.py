"""What turns tasks into rows: one engine in this process, or replicas that each hold one."""

from dataclasses import dataclass
from typing import Protocol

from parallel_synthesis.agent.loop import AgentSettings
from parallel_synthesis.agent.prompts import Prompts
from parallel_synthesis.engines.factory import EnginePlan
from parallel_synthesis.records import Row
from parallel_synthesis.runs.answering import Assignment
from parallel_synthesis.synthesis.recipe import Recipe
from parallel_synthesis.synthesis.solver import Solver
from parallel_synthesis.tools.toolbox import Toolbox


@dataclass(frozen=True)
class Setup:
    """How every task of a run is answered. It can be sent to another machine."""

    recipe: Recipe
    prompts: Prompts
    agent: AgentSettings
    task_timeout: float


class Answerer(Protocol):
    @property
    def generated_tokens(self) -> int: ...

    async def answer(self, assignment: Assignment) -> Row:
        """Raises EngineDead when no further task can succeed."""

    async def close(self) -> None: ...


@dataclass(frozen=True)
class LocalAnswerer:
    solver: Solver
    toolbox: Toolbox
    task_timeout: float

    @classmethod
    async def open(cls, plan: EnginePlan, toolbox: Toolbox, setup: Setup) -> "LocalAnswerer":
        engine = await plan.open(setup.recipe.loras)
        return cls(Solver(engine, setup.recipe, setup.prompts, setup.agent), toolbox, setup.task_timeout)

    @property
    def generated_tokens(self) -> int:
        return self.solver.engine.generated_tokens

    async def answer(self, assignment: Assignment) -> Row:
        return await assignment.carry_out(self.solver, self.toolbox, self.task_timeout)

    async def close(self) -> None:
        await self.solver.engine.close()
