"""A replay's settings, and which of them follow the source run."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import TypeAdapter, ValidationError

from parallel_synthesis.agent.settings import AgentSettings
from parallel_synthesis.benchmarks.scorers.settings import ScorerSettings
from parallel_synthesis.benchmarks.settings import check_max_samples, check_repeats
from parallel_synthesis.engines.settings import EngineSettings
from parallel_synthesis.errors import UserError
from parallel_synthesis.files import default_folder
from parallel_synthesis.records import MemoryMode
from parallel_synthesis.setting_kinds import FREE_TO_CHANGE, INHERITED, Mark, names_marked
from parallel_synthesis.store.cost import CostSettings
from parallel_synthesis.store.settings import OutputSettings, ScaleSettings
from parallel_synthesis.synthesis.settings import MethodSettings
from parallel_synthesis.tools.settings import ToolSettings


@dataclass(frozen=True)
class SourceSettings:
    """The run whose workers are replayed."""

    source_run_dir: Path
    """A run folder with workers. It is only read."""
    source_worker_memory_mode: MemoryMode | None = None
    """The same as --worker_memory_mode."""
    live_web: bool = False
    """Let search and visit calls that the source run did not record go to the web."""
    max_samples: Annotated[int, FREE_TO_CHANGE] = -1
    """Only the first N tasks; -1 is all."""
    task_ids: Annotated[tuple[str, ...], FREE_TO_CHANGE] = ()
    """Only these tasks."""
    repeats: Annotated[int | None, FREE_TO_CHANGE] = None
    """Only the first K repeats of each task; by default all that are stored."""

    def __post_init__(self) -> None:
        check_max_samples(self.max_samples)
        check_repeats(self.repeats)


@dataclass(frozen=True)
class ReplaySettings:
    """Rerun only the synthesis, over a finished run's workers.

    The model, method, checkpoint, sampling, prompts and tools are the source run's, unless you name them.
    """

    source: SourceSettings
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
        mode = self.source.source_worker_memory_mode or "final_output"
        parts = self.source.source_run_dir.resolve().name, "replay", self.method.method, mode
        return self.output.output_dir or default_folder(*parts)

    def is_like(self, source_args: Mapping[str, Any]) -> bool:
        """Whether the source's model runs here in the same way, so that its tool format will work."""
        return self.is_same_model(source_args) and self._is_on_same_kind_of_engine(source_args)

    def is_same_model(self, source_args: Mapping[str, Any]) -> bool:
        return self.engine.model_name == source_args.get("model_name")

    def _is_on_same_kind_of_engine(self, source_args: Mapping[str, Any]) -> bool:
        return (self.engine.engine == "openai") == (source_args.get("engine") == "openai")

    def following(self, source_args: Mapping[str, Any], given: Collection[str]) -> "ReplaySettings":
        """With the source's value for each flag that is not in `given`.

        The engine, the server's address and the sandbox never follow: a run folder may come from a stranger.
        """
        same_model = "model_name" not in given or self.is_same_model(source_args)
        same_method = "method" not in given or self.method.method == source_args.get("method")
        holds = {
            INHERITED: True,
            Mark.INHERITED_WITH_MODEL: same_model,
            Mark.INHERITED_WITH_ENGINE: same_model and self._is_on_same_kind_of_engine(source_args),
            Mark.INHERITED_WITH_METHOD: same_model and same_method,
            Mark.INHERITED_WITH_CHECKPOINT: same_model and same_method and "parallel_kv_load_dir" not in given,
        }
        names = names_marked(ReplaySettings, *(mark for mark in holds if holds[mark]))
        if "format_version" not in source_args:  # the paper's flag of that name means something else
            names.discard("prompts")
        if "no_tools" in given or "use_tools" in given:  # they replace the source's whole choice of tools
            names -= {"no_tools", "use_tools", "disable_web", "disable_python_interpreter"}
            names -= {"corpus"} if "no_tools" in given else set()
        values = {name: source_args[name] for name in names if name not in given and source_args.get(name) is not None}
        groups = {name: _with(getattr(self, name), values) for name in ("method", "engine", "agent", "tools")}
        return replace(self, **groups)._with_one_memory_mode(self.method.worker_memory_mode)

    def _with_one_memory_mode(self, asked: MemoryMode | None) -> "ReplaySettings":
        """Two flags name it, and a vote inherits none."""
        older_flag = self.source.source_worker_memory_mode
        if asked and older_flag and asked != older_flag:
            raise UserError("--worker_memory_mode contradicts --source_worker_memory_mode.")
        inherited = self.method.worker_memory_mode if self.method.method != "vote" else None
        mode = asked or older_flag or inherited or "final_output"
        source = replace(self.source, source_worker_memory_mode=mode)
        return replace(self, source=source, method=replace(self.method, worker_memory_mode=mode))


def _with(group: Any, values: Mapping[str, Any]) -> Any:
    own = {setting.name: values.get(setting.name, getattr(group, setting.name)) for setting in fields(group)}
    try:
        return TypeAdapter(type(group)).validate_python(own)
    except ValidationError as error:
        fault = error.errors()[0]
        raise UserError(
            f"The source run's {fault['loc'][0]} ({fault['input']}) cannot be used. Pass that flag."
        ) from None
