"""All settings of a run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from parallel_synthesis.agent.settings import AgentSettings
from parallel_synthesis.benchmarks.scorers.settings import ScorerSettings
from parallel_synthesis.benchmarks.settings import TaskSettings
from parallel_synthesis.engines.settings import EngineSettings
from parallel_synthesis.errors import UserError
from parallel_synthesis.files import default_folder
from parallel_synthesis.sample import DEFAULT_TASK_TIMEOUT
from parallel_synthesis.setting_kinds import FREE_TO_CHANGE
from parallel_synthesis.store.cost import CostSettings
from parallel_synthesis.synthesis.settings import MethodSettings
from parallel_synthesis.tools.settings import ToolSettings

SHARDS_FOLDER = "shards"


@dataclass(frozen=True)
class OutputSettings:
    """Where results go, and how the work is paced."""

    output_dir: Annotated[Path | None, FREE_TO_CHANGE] = None
    """The run folder; by default under results/, named after the tasks, method and model."""
    overwrite: Annotated[bool, FREE_TO_CHANGE] = False
    """Discard the run in that folder and start again."""
    resume_from_preds: Annotated[bool, FREE_TO_CHANGE] = False
    """Accepted for older scripts; the same command always resumes."""
    concurrency: Annotated[int | None, FREE_TO_CHANGE] = None
    """The most questions at once on each engine: by default 16 on a server. A local one runs what fits its memory."""
    task_timeout: Annotated[float, FREE_TO_CHANGE] = DEFAULT_TASK_TIMEOUT
    """Seconds after which a task becomes an error row. Shortly before, its agents are asked for their answers."""
    print_intermediate: Annotated[bool, FREE_TO_CHANGE] = False
    """Print the agents' turns as they happen."""
    redo_degraded: Annotated[bool, FREE_TO_CHANGE] = False
    """On resuming, also redo the tasks that lost a worker, met a tool's outage or ran short of time."""

    def __post_init__(self) -> None:
        if (self.concurrency is not None and self.concurrency < 1) or not self.task_timeout > 0:
            raise UserError("--concurrency and --task_timeout must be above 0.")


@dataclass(frozen=True)
class ScaleSettings:
    """Beyond one engine."""

    replicas: Annotated[int | None, FREE_TO_CHANGE] = None
    """Engines, each in a Ray actor; with no --ray_address, on this machine."""
    ray_address: Annotated[str | None, FREE_TO_CHANGE] = None
    """A running Ray cluster: HOST:PORT, or auto."""
    num_shards: int = 1
    """Split the tasks among this many commands, which write under shards/; merge joins them."""
    shard_id: int | None = None
    """This command's share, from 0."""

    def __post_init__(self) -> None:
        if self.num_shards < 1 or (self.replicas is not None and self.replicas < 1):
            raise UserError("--replicas and --num_shards must be at least 1.")
        if (self.shard_id is None and self.num_shards > 1) or not 0 <= (self.shard_id or 0) < self.num_shards:
            raise UserError(f"With --num_shards {self.num_shards}, give --shard_id from 0 to {self.num_shards - 1}.")

    def own_folder(self, run_folder: Path) -> Path:
        return run_folder / SHARDS_FOLDER / f"shard_{self.shard_id}" if self.num_shards > 1 else run_folder

    @property
    def uses_ray(self) -> bool:
        return bool(self.replicas or self.ray_address)


@dataclass(frozen=True)
class RunSettings:
    """Answer a benchmark's questions with parallel tool-using agents."""

    tasks: TaskSettings = field(default_factory=TaskSettings)
    method: MethodSettings = field(default_factory=MethodSettings)
    engine: EngineSettings = field(default_factory=EngineSettings)
    agent: AgentSettings = field(default_factory=AgentSettings)
    tools: ToolSettings = field(default_factory=ToolSettings)
    output: OutputSettings = field(default_factory=OutputSettings)
    scale: ScaleSettings = field(default_factory=ScaleSettings)
    scoring: ScorerSettings = field(default_factory=ScorerSettings)
    cost: CostSettings = field(default_factory=CostSettings)

    @property
    def folder(self) -> Path:
        parts = *self.tasks.name_parts, self.method.method, Path(self.engine.model_name).name
        return self.output.output_dir or default_folder(*parts)
