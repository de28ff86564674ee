"""How an agent samples its replies, and how many steps it has."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Annotated, Literal

from parallel_synthesis.errors import UserError
from parallel_synthesis.setting_kinds import INHERITED


@dataclass(frozen=True)
class AgentSettings:
    """How each agent generates."""

    max_tool_steps: Annotated[int, INHERITED] = 30
    """Turns with tool calls before an agent is asked for its answer."""
    max_new_tokens: Annotated[int, INHERITED] = 4096
    """The longest reply, reasoning included."""
    temperature: Annotated[float, INHERITED] = 0.6
    """0 is greedy."""
    top_p: Annotated[float, INHERITED] = 0.95
    """Nucleus sampling."""
    seed: Annotated[int, INHERITED] = 42
    """Each turn's seed derives from this, the task, the agent and the turn."""
    context_policy: Annotated[Literal["set_aside", "cut"], INHERITED] = "set_aside"
    """When the context fills: set old results aside, or keep them all and cut each new one shorter."""

    def __post_init__(self) -> None:
        if self.max_tool_steps < 0 or not self.temperature >= 0:
            raise UserError("--max_tool_steps and --temperature cannot be negative.")
        if self.max_new_tokens < 1:
            raise UserError("--max_new_tokens must be at least 1.")
        if not 0 < self.top_p <= 1:
            raise UserError("--top_p must be above 0 and at most 1.")

    def set_by_user(self, given: Collection[str] = ()) -> set[str]:
        """The settings that are not at their default, or are among the flags that were `given`."""
        return {f.name for f in fields(self) if f.name in given or getattr(self, f.name) != f.default}
