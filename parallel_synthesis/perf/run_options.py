"""The flags of `bench run`, and the sizes that they come to."""

import random
from dataclasses import dataclass, field, fields, replace
from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from parallel_synthesis.errors import UserError
from parallel_synthesis.spec.base import Settings
from parallel_synthesis.spec.engine import EngineSettings
from parallel_synthesis.spec.team import NameOrFolder
from parallel_synthesis.transcript.records import MemoryMode, MethodName

_GAIA_CONTEXT = 40960  # Qwen3's


@dataclass(frozen=True)
class Sizes:
    questions: int
    turns: int
    reply_tokens: int
    result_tokens: int
    tool_delay: float
    baseline_questions: int
    is_uneven: bool

    def turns_of(self, question: int, worker: int) -> int:
        spread = self.turns // 2 * self.is_uneven
        return self.turns + random.Random(f"{question} {worker}").randint(-spread, spread)

    def delay_of(self, query: str) -> float:
        return self.tool_delay * (random.Random(query).expovariate(1) if self.is_uneven else 1)


@dataclass(frozen=True)
class Workload(Settings):
    """What is timed. A size that is not given is the workload's: in brackets, for small and for gaia."""

    workload: Literal["small", "gaia"] = "small"
    """gaia has uneven workers, and a real run's sizes. A context under 40,960 tokens shrinks them in proportion."""
    method: tuple[MethodName, ...] = ()
    """Several are timed in turn. By default parallel_kv, and for gaia text_mas too."""
    worker_memory_mode: tuple[MemoryMode, ...] = ()
    """As in a run. Several are timed in turn."""
    checkpoint: str | None = None
    """For parallel_kv: a folder or a Hub id."""
    min_cached_tokens: PositiveInt | None = None
    """As in a run."""
    questions: PositiveInt | None = None
    """Questions in a round (12; 16)."""
    workers: PositiveInt = 3
    """Workers on each."""
    turns: PositiveInt | None = None
    """A worker's replies; all but the last call a tool (3; 8 on average)."""
    reply_tokens: PositiveInt | None = None
    """The length of every reply (32; 300)."""
    result_tokens: PositiveInt | None = None
    """The length of every tool result (256; 1,200)."""
    tool_delay: NonNegativeFloat | None = None
    """Seconds that a tool takes (1; 2 on average)."""
    baseline_questions: NonNegativeInt | None = None
    """Questions done one agent at a time in a round, whose time is scaled to the rest (1; 0)."""
    concurrency: PositiveInt | None = None
    """The most questions at once; by default as in a run."""
    fixed_concurrency: tuple[PositiveInt, ...] = ()
    """Also time the run with just so many questions at once, and no admission by memory."""
    prompts: NameOrFolder | None = None
    """As in a run."""
    rounds: PositiveInt = 3
    """Timed rounds, after a warm-up."""
    skip_bare: bool = False
    """On vLLM, start no second engine for the comparison with vLLM alone."""
    random_weights: bool = False
    """As in bench ttft."""
    json: bool = False
    """Also print one JSON object, as the last line."""

    def check(self) -> None:
        for flag in ("checkpoint", "min_cached_tokens"):
            if getattr(self, flag) and "parallel_kv" not in self.methods:
                raise UserError(f"--{flag} is for --method parallel_kv.")

    @property
    def methods(self) -> tuple[MethodName, ...]:
        return self.method or (("parallel_kv", "text_mas") if self.workload == "gaia" else ("parallel_kv",))

    def sizes(self, context_length: int) -> Sizes:
        if self.workload == "small":
            usual = Sizes(12, 3, 32, 256, 1.0, baseline_questions=1, is_uneven=False)
        else:
            scale = min(context_length / _GAIA_CONTEXT, 1)
            usual = Sizes(16, 8, round(300 * scale), round(1200 * scale), 2.0, baseline_questions=0, is_uneven=True)
        given = {each.name: getattr(self, each.name, None) for each in fields(Sizes)}
        return replace(usual, **{name: value for name, value in given.items() if value is not None})


@dataclass(frozen=True)
class WholeRunSettings:
    """Time a fixed workload: in questions an hour, against one agent at a time, and against vLLM alone."""

    workload: Workload = field(default_factory=Workload)
    engine: EngineSettings = field(default_factory=EngineSettings)
