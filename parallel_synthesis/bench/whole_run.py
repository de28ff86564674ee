"""A whole run, against the same work done one agent at a time, and against bare vLLM."""

from __future__ import annotations

import asyncio
import os
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from itertools import count
from typing import TYPE_CHECKING

from pydantic import BaseModel

from parallel_synthesis.agent.prompts import Prompts
from parallel_synthesis.agent.settings import AgentSettings
from parallel_synthesis.bench.filler import filler
from parallel_synthesis.bench.peak_memory import PeakMemory
from parallel_synthesis.bench.random_model import plan_for
from parallel_synthesis.bench.spread import Spread
from parallel_synthesis.bench.workload import SlowSearch, bench_toolbox, least_prefill
from parallel_synthesis.concurrency import for_each
from parallel_synthesis.engines.factory import EnginePlan
from parallel_synthesis.engines.settings import EngineSettings
from parallel_synthesis.errors import UserError
from parallel_synthesis.records import AgentRecord, PromptVersion
from parallel_synthesis.synthesis.method_config import MethodConfig
from parallel_synthesis.synthesis.methods.parallel_kv import ParallelKv
from parallel_synthesis.synthesis.prompting import choose_prompting
from parallel_synthesis.synthesis.solver import Question, Solver
from parallel_synthesis.terminal import counting

if TYPE_CHECKING:
    from parallel_synthesis.engines.local import LocalEngine

_QUESTION_TOKENS = 40


@dataclass(frozen=True)
class Workload:
    """What is timed."""

    questions: int = 12
    """Questions in a round."""
    workers: int = 3
    """Workers on each."""
    turns: int = 3
    """A worker's replies; all but the last call a tool."""
    reply_tokens: int = 32
    """The length of every reply."""
    result_tokens: int = 256
    """The length of every tool result."""
    tool_delay: float = 1.0
    """Seconds that a tool takes."""
    baseline_questions: int = 1
    """Questions that the baseline does in a round. Nothing in it overlaps, so its time is scaled to the rest."""
    concurrency: int | None = None
    """Questions at once; by default as in a run."""
    prompt_version: PromptVersion | None = None
    """The built-in prompts: by default the newest."""
    rounds: int = 3
    """Timed rounds, after a warm-up."""
    skip_bare: bool = False
    """On vLLM, start no second engine for the comparison with vLLM alone."""
    random_weights: bool = False
    """As in bench ttft."""
    json: bool = False
    """Also print one JSON object, as the last line."""

    def __post_init__(self) -> None:
        for flag, value in vars(self).items():
            if type(value) is int and value < 1 and flag != "tool_delay":
                raise UserError(f"--{flag} must be at least 1.")
        if not self.tool_delay >= 0:
            raise UserError("--tool_delay cannot be negative.")


@dataclass(frozen=True)
class WholeRunSettings:
    """Time a fixed parallel_kv workload, against one agent at a time with full prefills and blocking tools."""

    workload: Workload = field(default_factory=Workload)
    engine: EngineSettings = field(default_factory=EngineSettings)


class WholeRun(BaseModel):
    model_name: str
    engine: str
    device: str
    speedup: float
    speedups: Spread
    seconds: Spread
    baseline_seconds: Spread
    """Scaled to all the questions."""
    share_of_bare_vllm: Spread | None
    prefilled_tokens: int
    least_prefilled_tokens: int
    baseline_prefilled_tokens: int
    peak_memory_gb: float
    """In the host's memory."""


@dataclass(frozen=True)
class _Lap:
    seconds: float
    questions: list[list[AgentRecord]]

    @property
    def prefilled_tokens(self) -> int:
        return sum(agent.prefilled_tokens or 0 for agents in self.questions for agent in agents)


class _Track:
    def __init__(self, engine: LocalEngine, prompts: Prompts, workload: Workload, concurrency: int) -> None:
        self._prompts = prompts
        self._engine = engine
        self._workload = workload
        self._serial = count()
        self.concurrency = concurrency
        self.agent = AgentSettings(max_tool_steps=workload.turns, max_new_tokens=workload.reply_tokens)

    async def lap(self, questions: int, tool_delay: float, *, one_at_a_time: bool = False) -> _Lap:
        from parallel_synthesis.bench.scripted_turns import OneAtATime, ScriptedEngine

        engine, workload = self._engine, self._workload
        backend, search = engine.backend, SlowSearch(engine.chat, workload.result_tokens, tool_delay)
        if one_at_a_time:
            backend = OneAtATime(backend, engine.model.config.vocab_size)
            search.turn = backend.lock
        config = MethodConfig("parallel_kv", workload.workers, "anchored")
        solver = Solver(ScriptedEngine(engine, backend, workload.turns), config, self._prompts, self.agent)
        toolbox, solved = bench_toolbox(search, self._prompts.version), []

        async def solve(number: int) -> None:
            with toolbox.for_task() as tools:
                text = filler(engine.chat, _QUESTION_TOKENS, ("question", number))
                await ParallelKv().solve(solver, question := Question(str(number), text, [], tools))
                solved.append(question.log.records)

        began = time.perf_counter()
        numbers = [next(self._serial) for _ in range(questions)]
        await for_each(numbers, solve, 1 if one_at_a_time else self.concurrency)
        for agent in (agent for agents in solved for agent in agents):
            if agent.ending != "answered":
                raise UserError(f"The workload did not run as set: {agent.error or 'it does not fit the context.'}")
        return _Lap(time.perf_counter() - began, solved)


async def measure_run(settings: WholeRunSettings) -> WholeRun:
    workload = settings.workload
    with plan_for(settings.engine, random_weights=workload.random_weights) as plan:
        with_bare = plan.name == "vllm" and not workload.skip_bare
        if with_bare:  # two engines share the GPU
            plan.settings = replace(plan.settings, gpu_memory_utilization=plan.settings.gpu_memory_utilization / 2)
        prompts = choose_prompting(plan, None, workload.prompt_version).prompts
        engine = await plan.open_local()
        try:
            track = _Track(engine, prompts, workload, workload.concurrency or plan.default_concurrency)
            return await _race(track, plan, workload, with_bare=with_bare)
        finally:
            await engine.close()


async def _race(track: _Track, plan: EnginePlan, workload: Workload, *, with_bare: bool) -> WholeRun:
    from parallel_synthesis.bench.bare_vllm import BareVllm

    memory = PeakMemory()
    ours: list[_Lap] = []
    baseline: list[_Lap] = []
    shares = []
    with ExitStack() as stack, counting("round", workload.rounds) as advance:
        stack.callback(asyncio.create_task(memory.watch()).cancel)
        bare = stack.enter_context(closing(BareVllm(plan, track.agent))) if with_bare else None
        warm_up = await track.lap(1, 0)
        if bare:
            await bare.repeat(warm_up.questions, 1)
        for _ in range(workload.rounds):
            ours.append(await track.lap(workload.questions, workload.tool_delay))
            baseline.append(await track.lap(workload.baseline_questions, workload.tool_delay, one_at_a_time=True))
            if bare:
                undelayed = await track.lap(workload.questions, 0)
                shares.append(await bare.repeat(undelayed.questions, track.concurrency) / undelayed.seconds)
            advance(f"{ours[-1].seconds:.0f} s")
    scale = workload.questions / workload.baseline_questions
    baseline_seconds = [lap.seconds * scale for lap in baseline]
    speedups = Spread.of_ratios(baseline_seconds, (lap.seconds for lap in ours))
    prompts = [agents[0].token_ids for lap in (warm_up, *ours) for agents in lap.questions]
    shared = len(os.path.commonprefix(prompts))  # noqa: RUF071 (token ids, not paths)
    return WholeRun(
        model_name=plan.model.name,
        engine=plan.name,
        device=str(plan.model.device),
        speedup=speedups.median,
        speedups=speedups,
        seconds=Spread.of(lap.seconds for lap in ours),
        baseline_seconds=Spread.of(baseline_seconds),
        share_of_bare_vllm=Spread.of(shares) if shares else None,
        prefilled_tokens=ours[-1].prefilled_tokens,
        # Strict: the system prompt counts as cached by the warm-up.
        least_prefilled_tokens=sum(least_prefill(agents, shared) for agents in ours[-1].questions),
        baseline_prefilled_tokens=round(baseline[-1].prefilled_tokens * scale),
        peak_memory_gb=memory.bytes / 2**30,
    )
