"""Settings of the two Hermes commands."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import NonNegativeFloat, PositiveInt
from tyro.conf import arg

from parallel_synthesis.errors import UserError
from parallel_synthesis.spec.base import Settings
from parallel_synthesis.spec.engine import EngineSettings
from parallel_synthesis.spec.tasks import MaxSamples

SWITCHES = ("--load_in_4bit", "--dpo", "--flash_attn", "--scratch_pad")
"""The original takes a value after each."""


@dataclass(frozen=True)
class ModelSettings(EngineSettings):
    """The model, and what runs it."""

    model_name: Annotated[str, arg(aliases=["--model_path"])] = EngineSettings.model_name
    """A Hub id, a folder, or the name that the server knows."""


@dataclass(frozen=True)
class HermesOptions(Settings):
    """What is asked. Switches may be followed by True or False."""

    dataset_path: str | None = None
    """A Hub id, or a JSONL, JSON or parquet file; by default NousResearch's set for this task."""
    chat_template: Literal["chatml", "zephyr", "vicuna"] = "chatml"
    """Used only if the tokenizer has none."""
    num_fewshot: int | None = None
    """Worked examples in the system message, up to 2 (calls only)."""
    scratch_pad: bool = False
    """Ask for a plan before the calls (calls only)."""
    dpo: bool = False
    """Also write a preference pair for each failed row."""
    flash_attn: bool = False
    """For the original's scripts; each engine chooses its own kernels."""
    max_samples: MaxSamples = -1
    """Only the first N rows; -1 is all."""
    max_new_tokens: PositiveInt | None = None
    """By default 2048 for calls and 512 for JSON."""
    temperature: NonNegativeFloat = 0.1
    """0 is greedy."""
    seed: int = 42
    """Each row's seed derives from this."""
    concurrency: PositiveInt = 16
    """Rows at once."""
    output_dir: Path = Path()
    """Where the result files go."""

    def check(self) -> None:
        if not 0 <= (self.num_fewshot or 0) <= 2:
            raise UserError("--num_fewshot takes 0 to 2 worked examples. For fewer rows, use --max_samples.")


@dataclass(frozen=True)
class HermesSettings:
    """Score a model on a Hermes dataset: its function calls, or its replies in JSON mode."""

    evaluation: HermesOptions = field(default_factory=HermesOptions)
    engine: ModelSettings = field(default_factory=ModelSettings)

    def __post_init__(self) -> None:
        if self.engine.tool_format == "native":
            raise UserError("--tool_format native: the Hermes evaluations are defined in the tags format.")
