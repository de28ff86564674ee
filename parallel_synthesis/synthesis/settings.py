"""Which method runs, and with what weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from parallel_synthesis.errors import UserError
from parallel_synthesis.records import MemoryMode, MethodName, PromptVersion
from parallel_synthesis.setting_kinds import FREE_TO_CHANGE, INHERITED, Mark

MAX_WORKERS = 64


@dataclass(frozen=True)
class MethodSettings:
    """How a question is answered."""

    method: Annotated[MethodName, INHERITED] = "parallel_kv"
    """One agent alone, a vote among workers, or workers merged from their text or from their KV caches."""
    parallel_kv_num_parallel_agents: int = 3
    """Workers on each question, in vote and text_mas too."""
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
    worker_memory_mode: Annotated[MemoryMode | None, INHERITED] = None
    """How much of each worker the synthesizer is given; by default the checkpoint's mode, or else final_output."""
    stop_when_agreed: Annotated[int | None, INHERITED] = None
    """End a question as soon as this many workers agree. The rest are cancelled, and no synthesizer runs."""
    worker_approaches: Literal["same", "varied"] = "same"
    """With varied, each worker but the first is told to begin in another way. Otherwise they differ by seed alone."""

    def __post_init__(self) -> None:
        if not 1 <= self.parallel_kv_num_parallel_agents <= MAX_WORKERS:
            raise UserError(f"--parallel_kv_num_parallel_agents must be from 1 to {MAX_WORKERS}.")
        if self.stop_when_agreed is not None and self.stop_when_agreed < 1:
            raise UserError("--stop_when_agreed must be at least 1.")
