"""Flags that the rest of a command would leave without effect."""

import logging
from collections.abc import Collection, Iterable, Iterator

from parallel_synthesis.engines.settings import EngineSettings
from parallel_synthesis.errors import UserError
from parallel_synthesis.store.replay_settings import ReplaySettings
from parallel_synthesis.store.settings import RunSettings
from parallel_synthesis.synthesis.methods.registry import METHODS
from parallel_synthesis.synthesis.settings import MethodSettings

log = logging.getLogger(__name__)


def check_idle_flags(settings: RunSettings | ReplaySettings, given: Collection[str], *, is_resumed: bool) -> None:
    refuse_idle(_idle(settings), given, is_resumed=is_resumed)


def refuse_idle(idle: Iterable[tuple[str, str]], given: Collection[str], *, is_resumed: bool = False) -> None:
    """Each flag comes with why it is idle. Work that was begun with one still resumes by its own command."""
    for flag, reason in idle:
        if flag in given and not is_resumed:
            raise UserError(f"--{flag} would have no effect: {reason}.")
        if flag in given:
            log.warning("--%s has no effect: %s.", flag, reason)


def idle_engine_flags(engine: EngineSettings) -> Iterator[tuple[str, str]]:
    if engine.engine == "openai":
        for flag in _changed(engine, "device", "dtype", "gpu_memory_utilization", "kv_cache_tokens", "span_memory_gb"):
            yield flag, "the server runs the model"
    elif engine.device == "cpu" and _changed(engine, "gpu_memory_utilization"):
        yield "gpu_memory_utilization", "the model runs on the CPU"


def _idle(settings: RunSettings | ReplaySettings) -> Iterator[tuple[str, str]]:
    """A flag at its default asks for nothing, and is never idle."""
    method, engine, tools = settings.method, settings.engine, settings.tools
    kind = METHODS[method.method]
    if not kind.has_workers and method.parallel_kv_num_parallel_agents not in (
        1,
        MethodSettings.parallel_kv_num_parallel_agents,
    ):
        yield "parallel_kv_num_parallel_agents", f"--method {kind.name} has one agent"
    if not kind.reads_caches:
        for flag in _changed(method, "kv_layout"):
            yield flag, f"--method {kind.name} reads no caches"
    if not kind.has_synthesizer and method.load_components not in ("auto", "none"):
        yield "load_components", f"--method {kind.name} has no synthesizer"
    if method.same_base_model and not method.parallel_kv_load_dir:
        yield "same_base_model", "there is no --parallel_kv_load_dir"
    yield from idle_engine_flags(engine)
    if tools.no_tools and tools.tool_cache:
        yield "tool_cache", "there are no tools"
    if settings.output.overwrite:
        yield "resume_from_preds", "--overwrite starts afresh"
        yield "redo_degraded", "--overwrite starts afresh"
    if isinstance(settings, ReplaySettings) and not kind.has_synthesizer:
        yield "live_web", "no agent runs in this replay"
    if isinstance(settings, RunSettings) and settings.tasks.demo and settings.tasks.split == "test":
        yield "split", "the demo has one set of tasks"


def _changed(group: EngineSettings | MethodSettings, *flags: str) -> list[str]:
    return [flag for flag in flags if getattr(group, flag) != getattr(type(group), flag)]
