"""Chooses the prompts and the tool format, from the flags, from earlier work, and from the model."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from parallel_synthesis.agent.prompts import Prompts
from parallel_synthesis.benchmarks.answer_format import AnswerFormat
from parallel_synthesis.benchmarks.kinds.short import SHORT_ANSWER
from parallel_synthesis.engines.factory import EnginePlan
from parallel_synthesis.errors import UserError
from parallel_synthesis.records import LATEST_PROMPTS, PromptVersion, ToolFormat, ToolVersion

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Precedent:
    """Earlier work that this run should agree with, such as its checkpoint."""

    source: str
    prompt_version: PromptVersion
    tool_format: ToolFormat | None
    """None if it was chosen for another model."""
    tool_version: ToolVersion | None = None
    """None if it is the prompts' version."""


@dataclass(frozen=True)
class Prompting:
    prompts: Prompts
    reason: str
    """Why the tool format is what it is."""
    may_fall_back: bool = False
    """Nothing asked for the native format, so a server that refuses tools gets tags."""
    tool_version: ToolVersion = LATEST_PROMPTS

    def __str__(self) -> str:
        return f"Tool format: {self.prompts.tool_format} ({self.reason}). Prompts: version {self.prompts.version}."


def choose_prompting(
    plan: EnginePlan,
    folder: Path | None,
    version: PromptVersion | None,
    precedents: Sequence[Precedent] = (),
    answers: AnswerFormat = SHORT_ANSWER,
) -> Prompting:
    """A flag comes first, then the first precedent, then what suits the model."""
    precedent = precedents[0] if precedents else None
    chosen = version or (precedent.prompt_version if precedent else LATEST_PROMPTS)
    prompts = Prompts(folder, chosen, date=plan.settings.day, answers=answers)
    wanted, is_server = plan.settings.tool_format, plan.name == "openai"
    if wanted == "native" and prompts.is_for_tags_only:
        remedy = "Have it test tool_format" if chosen > 1 else f"Pass --prompt_version {LATEST_PROMPTS}"
        raise UserError(f"--tool_format native cannot go with this system prompt, which describes tags. {remedy}.")
    if wanted == "native" and not is_server and not plan.model.chat.takes_tools:
        raise UserError(
            f"--tool_format native: the chat template of {plan.model.name} takes no tools that we can read."
        )
    may_fall_back = False
    if wanted != "auto":
        prompts.tool_format, reason = wanted, "as asked"
    elif prompts.is_for_tags_only:
        reason = "the prompts are written for it"
    elif precedent and precedent.tool_format and precedent.prompt_version == chosen:
        prompts.tool_format, reason = precedent.tool_format, f"as in {precedent.source}"
    elif is_server:
        prompts.tool_format, reason, may_fall_back = "native", "unless the server refuses tools", True
    elif plan.model.chat.takes_tools:
        prompts.tool_format, reason = "native", "the model's chat template takes tools"
    else:
        reason = "the model's chat template takes no tools"
    for other in precedents:
        if other.prompt_version != chosen or other.tool_format not in (None, prompts.tool_format):
            log.warning(
                "This run has prompts of version %d and the %s format, unlike %s.",
                chosen,
                prompts.tool_format,
                other.source,
            )
    tool_version = precedent.tool_version if precedent and precedent.prompt_version == chosen else None
    return Prompting(prompts, reason, may_fall_back, tool_version or chosen)
