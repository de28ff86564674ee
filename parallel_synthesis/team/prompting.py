"""Chooses the prompts and the tool format: as a flag says, else as earlier work had them, else as suits the model."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from parallel_synthesis.engines.factory import EnginePlan
from parallel_synthesis.errors import UserError
from parallel_synthesis.spec.inputs import Wording
from parallel_synthesis.spec.team import PROMPT_SETS
from parallel_synthesis.tasks.answer_format import AnswerFormat
from parallel_synthesis.tasks.kinds.short import SHORT_ANSWER
from parallel_synthesis.team.prompts import Prompts, named_set, own_templates
from parallel_synthesis.transcript.records import ToolFormat

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prompting:
    prompts: Prompts
    reason: str
    """Why the tool format is what it is."""
    may_fall_back: bool = False
    """Nothing asked for the native format, so a server that refuses tools gets tags."""
    has_own_tools: bool = False
    """The prompts are the paper's, or those of earlier work, so no tool is offered that they went without."""

    def __str__(self) -> str:
        return f"Tool format: {self.prompts.tool_format} ({self.reason}). Prompts: {self.prompts.name}."


def choose_prompting(
    plan: EnginePlan, wanted: str | None, earlier: Sequence[Wording] = (), answers: AnswerFormat = SHORT_ANSWER
) -> Prompting:
    """`wanted` is the value of --prompts. Of the `earlier` work, the first is followed."""
    first = earlier[0] if earlier else Wording("", "default")
    if wanted in PROMPT_SETS and wanted != first.prompt_set:
        first = Wording("", wanted)
    name, templates = first.prompt_set, first.templates or named_set(first.prompt_set)
    if wanted and wanted not in PROMPT_SETS:
        name, folder = f"{Path(wanted).name}/", Path(wanted)
        if folder.is_dir() or name != first.prompt_set:  # a stored run needs its folder no longer
            templates = {**templates, **own_templates(folder)}
    prompts = Prompts(templates, name, date=plan.settings.day, answers=answers, tool_schemas=first.tool_schemas)
    prompts.check()
    tool_format, reason = _tool_format(plan, prompts, first)
    prompts = replace(prompts, tool_format=tool_format)
    for other in earlier:
        has_same_text = other.prompts_digest == prompts.digest if other.prompts_digest else other.prompt_set == name
        if not has_same_text or other.tool_format not in (None, tool_format):
            log.warning("This run's prompts (%s) or its tool format are not those of %s.", name, other.origin)
    is_open = plan.name == "openai" and plan.settings.tool_format == "auto" and not first.tool_format
    return Prompting(prompts, reason, is_open, bool(first.origin) or name == "paper")


def tool_format_for(plan: EnginePlan, prompts: Prompts) -> ToolFormat:
    return _tool_format(plan, prompts, Wording("", prompts.name))[0]


def _tool_format(plan: EnginePlan, prompts: Prompts, earlier: Wording) -> tuple[ToolFormat, str]:
    wanted, is_server = plan.settings.tool_format, plan.name == "openai"
    takes_tools = is_server or plan.model.chat.takes_tools
    if wanted == "native" and prompts.is_for_tags_only:
        raise UserError("--tool_format native cannot go with a system prompt that never tests tool_format.")
    if wanted == "native" and not takes_tools:
        raise UserError(
            f"--tool_format native: the chat template of {plan.model.name} takes no tools that we can read."
        )
    if wanted != "auto":
        return wanted, "as asked"
    if prompts.is_for_tags_only:
        return "tags", "the prompts are written for it"
    if not takes_tools:
        return "tags", "the model's chat template takes no tools"
    if earlier.tool_format:
        return earlier.tool_format, f"as in {earlier.origin}"
    return "native", "unless the server refuses tools" if is_server else "the model's chat template takes tools"
