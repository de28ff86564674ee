"""Where a run's results go, how its work is spread, and what it may cost."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveInt

from parallel_synthesis.errors import UserError
from parallel_synthesis.spec.base import EXECUTION, NOT_CARRIED, PER_COMMAND, SEALED, For, Settings
from parallel_synthesis.transcript.records import Usage

SHARDS_FOLDER = "shards"
DEFAULT_TASK_TIMEOUT = 7200
_Price = Annotated[NonNegativeFloat | None, EXECUTION, For("model_name")]
_Once = Annotated[bool, EXECUTION, NOT_CARRIED]


@dataclass(frozen=True)
class OutputSettings(Settings):
    """Where results go, and how the work is paced."""

    config: Annotated[Path | None, EXECUTION, NOT_CARRIED] = None
    """A YAML or JSON file whose keys are these flags' names, or a run's run_args.json. Flags win over it."""
    output_dir: Annotated[Path | None, EXECUTION, NOT_CARRIED] = None
    """The run folder; by default under results/. A run that is there resumes, and needs no other flag."""
    overwrite: _Once = False
    """Discard the run in that folder and start again."""
    resume_from_preds: _Once = False
    """For the paper's scripts; the same command always resumes."""
    concurrency: Annotated[PositiveInt | None, EXECUTION, PER_COMMAND] = None
    """The most questions at once on each engine: by default 16 on a server. A local one runs what fits its memory."""
    task_timeout: Annotated[float, Field(gt=0), EXECUTION, PER_COMMAND] = DEFAULT_TASK_TIMEOUT
    """Seconds after which a task becomes an error row. Shortly before, its agents are asked for their answers."""
    print_intermediate: Annotated[bool, EXECUTION, PER_COMMAND] = False
    """Print the agents' turns as they happen."""
    redo_degraded: _Once = False
    """On resuming, also redo the tasks that lost a worker, met a tool's outage or ran short of time."""


@dataclass(frozen=True)
class ScaleSettings(Settings):
    """Beyond one engine."""

    replicas: Annotated[PositiveInt | None, EXECUTION, PER_COMMAND] = None
    """Engines, each in a Ray actor; with no --ray_address, on this machine."""
    ray_address: Annotated[str | None, EXECUTION, PER_COMMAND, SEALED] = None
    """A running Ray cluster: HOST:PORT, or auto."""
    num_shards: Annotated[PositiveInt, NOT_CARRIED] = 1
    """Split the tasks among this many commands, which write under shards/; merge joins them."""
    shard_id: Annotated[int | None, NOT_CARRIED] = None
    """This command's share, from 0."""

    def check(self) -> None:
        if (self.shard_id is None and self.num_shards > 1) or not 0 <= (self.shard_id or 0) < self.num_shards:
            raise UserError(f"With --num_shards {self.num_shards}, give --shard_id from 0 to {self.num_shards - 1}.")
        if self.num_shards == 1:
            object.__setattr__(self, "shard_id", None)

    def own_folder(self, run_folder: Path) -> Path:
        return run_folder / SHARDS_FOLDER / f"shard_{self.shard_id}" if self.num_shards > 1 else run_folder

    @property
    def uses_ray(self) -> bool:
        return bool(self.replicas or self.ray_address)


@dataclass(frozen=True)
class Prices(Settings):
    """In any one currency. A run keeps them."""

    price_input: _Price = None
    """For a million input tokens."""
    price_cached: _Price = None
    """For a million input tokens that come from a cache; by default as for other input."""
    price_output: _Price = None
    """For a million output tokens, reasoning included."""
    price_search: _Price = None
    """For a thousand web searches."""

    def check(self) -> None:
        tokens = self.price_input, self.price_output
        if None in tokens and (*tokens, self.price_cached) != (None, None, None):
            raise UserError("Give both --price_input and --price_output, or the cost would be too low.")

    @property
    def are_known(self) -> bool:
        return self.price_input is not None or self.price_search is not None

    def of(self, usage: Usage) -> float:
        usual = self.price_input or 0
        cached = usual if self.price_cached is None else self.price_cached
        tokens = usual * (usage.input_tokens - usage.cached_tokens) + cached * usage.cached_tokens
        tokens += (self.price_output or 0) * usage.output_tokens
        return tokens / 1e6 + (self.price_search or 0) * usage.searches / 1e3


@dataclass(frozen=True)
class CostSettings(Prices):
    """What a run costs, in any one currency. A run keeps its prices."""

    budget: Annotated[NonNegativeFloat | None, EXECUTION, PER_COMMAND] = None
    """Stop once the run has spent more than this, in all its commands. A higher budget resumes it."""

    def check(self) -> None:
        super().check()
        if self.budget is not None and not self.are_known:
            raise UserError("--budget needs prices: --price_input and --price_output, or --price_search.")
