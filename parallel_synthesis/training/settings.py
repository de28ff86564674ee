"""Settings of a training run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from parallel_synthesis.errors import UserError
from parallel_synthesis.kv.layout import Layout
from parallel_synthesis.spec.base import Settings
from parallel_synthesis.spec.engine import EngineSettings
from parallel_synthesis.spec.team import NameOrFolder
from parallel_synthesis.system.files import default_folder
from parallel_synthesis.transcript.records import MemoryMode

# A distilled model starts close to its teacher, and the rate that suits labels drives it further away.
_DISTILLING_RATE, _LABELS_RATE = 2e-4, 1e-3


@dataclass(frozen=True)
class TargetSettings(Settings):
    """What is trained."""

    output_dir: Path | None = None
    """The checkpoint's folder, by default under results/. The same command again resumes in it."""
    model_name: str = EngineSettings.model_name
    """A Hub id or a folder."""
    kv_layout: Layout = "anchored"
    """The layout that the checkpoint will run in."""
    method: Literal["parallel_kv", "text_mas"] = "parallel_kv"
    """text_mas trains a LoRA alone on the workers' text, as a control."""
    lora_rank: PositiveInt = 16
    """Alpha is twice this."""
    prompts: NameOrFolder | None = None
    """default, paper or a folder; by default those of the runs in --data. The checkpoint carries their text."""
    disable_thinking: bool = False
    """As the runs will have it."""
    tool_format: Literal["auto", "native", "tags"] = "auto"
    """auto is that of the runs in --data, else native where the model's template takes tools."""
    objective: Literal["auto", "distil", "labels"] = "auto"
    """distil follows the frozen model reading text. auto does so except on generated problems and your own targets."""
    worker_memory_mode: tuple[MemoryMode, ...] = ()
    """Examples take these in turn, and runs take the first. By default all four if distilled, else final_output."""

    @property
    def folder(self) -> Path:
        kind = self.kv_layout if self.method == "parallel_kv" else "text"
        return self.output_dir or default_folder("checkpoint", Path(self.model_name).name, kind)


@dataclass(frozen=True)
class DataSettings(Settings):
    """What it is trained on."""

    data: tuple[Path, ...] = ()
    """SQuAD, HotpotQA or MuSiQue files, run folders, and JSONL files of question, branches and target."""
    synthetic: NonNegativeInt | None = None
    """Generated problems to add; by default none with --data, else a new one for every example seen."""
    all_tools: bool = False
    """List all four tools in the generated problems' prompt, not search alone."""
    held_out: NonNegativeInt = 16
    """Examples kept back for the held-out loss, at most a fifth of the data."""
    max_examples: PositiveInt | None = None
    """Take no more than this from each path in --data."""
    paragraphs_per_worker: PositiveInt | None = None
    """For SQuAD, HotpotQA and MuSiQue; by default a question's paragraphs are all dealt out, at least one each."""


@dataclass(frozen=True)
class FitSettings(Settings):
    """How it is fitted."""

    steps: PositiveInt = 300
    """Optimizer steps."""
    batch_size: PositiveInt = 4
    """Examples in one pass, on each device."""
    gradient_accumulation_steps: PositiveInt = 1
    """Passes in one step."""
    learning_rate: PositiveFloat | None = None
    """AdamW's peak rate; it warms up, then falls linearly. By default 1e-3, or 2e-4 if any example is distilled."""
    seed: int = 42
    """Decides the data, their order and the first weights."""
    max_new_tokens: PositiveInt = 64
    """The longest reply that is distilled. Raise it for a model that thinks first."""

    def peak_rate(self, *, distils: bool) -> float:
        return self.learning_rate or (_DISTILLING_RATE if distils else _LABELS_RATE)


@dataclass(frozen=True)
class PaceSettings(Settings):
    """Memory, and how often things are saved. These may change on resuming."""

    device: Literal["auto", "cpu"] = "auto"
    """auto takes a GPU, in bfloat16, if there is one."""
    cache_memory_gb: NonNegativeFloat = 4.0
    """Host memory for workers' caches that will be used again."""
    gradient_checkpointing: bool = False
    """Slower, in less memory."""
    eval_every: PositiveInt = 25
    """Steps between held-out losses."""
    save_every: PositiveInt = 10
    """Steps between saves of the state to resume from."""
    overwrite: bool = False
    """Start again, whatever the folder holds."""


@dataclass(frozen=True)
class TrainSettings:
    """Fit the mapper and the synthesizer's LoRA, so that a model reads caches with nothing recomputed."""

    target: TargetSettings = field(default_factory=TargetSettings)
    data: DataSettings = field(default_factory=DataSettings)
    fit: FitSettings = field(default_factory=FitSettings)
    pace: PaceSettings = field(default_factory=PaceSettings)

    def __post_init__(self) -> None:
        if self.data.synthetic == 0 and not self.data.data:
            raise UserError("--synthetic 0 leaves nothing to train on. Add --data.")
        if self.target.objective == "distil" and self.target.method == "text_mas":
            raise UserError("--objective distil teaches what the model does from text, which text_mas does already.")
