"""Which method runs, and with what weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from parallel_synthesis.errors import UserError
from parallel_synthesis.records import Method, PromptVersion
from parallel_synthesis.setting_kinds import FREE_TO_CHANGE, INHERITED, Mark

MAX_WORKERS = 64


@dataclass(frozen=True)
class MethodSettings:
    """How a question is answered."""

    method: Annotated[Method, INHERITED] = "parallel_kv"
    """One agent alone, or workers merged from their text or from their KV caches."""
    parallel_kv_num_parallel_agents: int = 3
    """Workers on each question, in text_mas too."""
    parallel_kv_load_dir: Annotated[str | None, FREE_TO_CHANGE, Mark.INHERITED_WITH_METHOD] = None
    """A checkpoint: a folder or a Hub id."""
    load_components: Annotated[
        Literal["auto", "both", "mapper_only", "lora_only", "none"], Mark.INHERITED_WITH_CHECKPOINT
    ] = "auto"
    """Parts of the checkpoint to use. auto is all that it has for this method."""
    same_base_model: Annotated[bool, FREE_TO_CHANGE, Mark.INHERITED_WITH_METHOD] = False
    """The model is the checkpoint's base model under another name."""
    kv_layout: Annotated[Literal["auto", "paper", "anchored"], Mark.INHERITED_WITH_CHECKPOINT] = "auto"
    """auto is the checkpoint's layout, or anchored with no checkpoint."""
    prompts: Annotated[Path | None, FREE_TO_CHANGE, INHERITED] = None
    """A folder of templates that replace the built-in prompts."""
    prompt_version: PromptVersion | None = None
    """The built-in prompts: by default those of the checkpoint or of the run that is resumed, else the newest."""

    def __post_init__(self) -> None:
        if not 1 <= self.parallel_kv_num_parallel_agents <= MAX_WORKERS:
            raise UserError(f"--parallel_kv_num_parallel_agents must be from 1 to {MAX_WORKERS}.")
