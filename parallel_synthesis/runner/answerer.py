"""What turns tasks into rows: one engine in this process, or replicas that each hold one."""

import logging
from dataclasses import dataclass, replace
from typing import Protocol

from parallel_synthesis.agent.settings import AgentSettings
from parallel_synthesis.engines.factory import EnginePlan
from parallel_synthesis.engines.protocol import SentFields
from parallel_synthesis.errors import EngineDead, ToolsRefused
from parallel_synthesis.records import Row, ToolFormat
from parallel_synthesis.runner.answering import Assignment
from parallel_synthesis.synthesis.prompting import Prompting
from parallel_synthesis.synthesis.recipe import Recipe
from parallel_synthesis.synthesis.solver import Solver
from parallel_synthesis.tools.toolbox import Toolbox

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Setup:
    """How every task of a run is answered. It can be sent to another machine."""

    recipe: Recipe
    prompting: Prompting
    agent: AgentSettings
    task_timeout: float


@dataclass(frozen=True)
class EngineFacts:
    """What only a running engine can tell. Each field goes into run_args.json."""

    tool_format: ToolFormat
    context_length: int
    request_fields: SentFields | None


class Answerer(Protocol):
    @property
    def generated_tokens(self) -> int: ...

    @property
    def facts(self) -> EngineFacts | None: ...

    async def answer(self, assignment: Assignment) -> Row:
        """Raises EngineDead when no further task can succeed."""

    async def close(self) -> None: ...


@dataclass
class LocalAnswerer:
    solver: Solver
    toolbox: Toolbox
    setup: Setup

    @classmethod
    async def open(cls, plan: EnginePlan, toolbox: Toolbox, setup: Setup) -> "LocalAnswerer":
        engine = await plan.open(setup.recipe.loras)
        return cls(Solver(engine, setup.recipe, setup.prompting.prompts, setup.agent), toolbox, setup)

    @property
    def generated_tokens(self) -> int:
        return self.solver.engine.generated_tokens

    @property
    def facts(self) -> EngineFacts:
        engine = self.solver.engine
        return EngineFacts(self.solver.prompts.tool_format, engine.context_length, engine.sent)

    async def answer(self, assignment: Assignment) -> Row:
        try:
            return await assignment.carry_out(self.solver, self.toolbox, self.setup.task_timeout)
        except ToolsRefused as refusal:
            if not self.setup.prompting.may_fall_back:
                raise EngineDead(f"{refusal} Give it a tool parser, or pass --tool_format tags.") from None
            if self.solver.prompts.tool_format != "tags":
                log.warning("%s The tool format is tags from now on.", refusal)
                self.solver = replace(self.solver, prompts=self.solver.prompts.in_tags())
        # No request with tools has been answered, so nothing is lost.
        return await assignment.carry_out(self.solver, self.toolbox, self.setup.task_timeout)

    async def close(self) -> None:
        await self.solver.engine.close()
