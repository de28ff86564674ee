"""A whole run: by each method, against the same work done one agent at a time, and against bare vLLM."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, closing
from dataclasses import replace
from statistics import median

from pydantic import BaseModel

from parallel_synthesis.engines.backend import shared_length
from parallel_synthesis.engines.factory import EnginePlan
from parallel_synthesis.perf.laps import Lap, Track
from parallel_synthesis.perf.peak_memory import PeakMemory
from parallel_synthesis.perf.random_model import plan_for
from parallel_synthesis.perf.run_options import Sizes, WholeRunSettings, Workload
from parallel_synthesis.perf.spread import Spread
from parallel_synthesis.perf.workload import least_prefill
from parallel_synthesis.spec.run import RunSettings
from parallel_synthesis.spec.team import MethodSettings
from parallel_synthesis.spec.unused import refuse_unused, unused_settings
from parallel_synthesis.system.terminal import counting
from parallel_synthesis.team.method_config import MethodConfig, resolve
from parallel_synthesis.team.prompting import choose_prompting
from parallel_synthesis.transcript.records import MemoryMode, MethodName


class Arm(BaseModel):
    method: MethodName
    worker_memory_mode: MemoryMode
    fixed_concurrency: int | None
    seconds: Spread
    questions_per_hour: Spread
    over_text: Spread | None = None
    """For parallel_kv: its questions an hour over those of text_mas, in the same memory mode."""
    ttft_sec: float | None
    worker_turn_sec: float
    prefilled_tokens: int
    least_prefilled_tokens: int


class WholeRun(Arm):
    """Its own figures are those of the first arm."""

    model_name: str
    engine: str
    device: str
    sizes: Sizes
    arms: list[Arm]
    over_best_fixed_concurrency: Spread | None
    share_of_bare_vllm: Spread | None = None
    speedup: float | None = None
    speedups: Spread | None = None
    baseline_seconds: Spread | None = None
    """Scaled to all the questions."""
    baseline_prefilled_tokens: int | None = None
    peak_memory_gb: float
    """In the host's memory."""


async def measure_run(settings: WholeRunSettings) -> WholeRun:
    workload = settings.workload
    with_spans = "parallel_kv" in workload.methods
    async with AsyncExitStack() as stack:
        plan = stack.enter_context(plan_for(settings.engine, with_spans, random_weights=workload.random_weights))
        configs = _configs(workload, plan)
        wordings = [wording for config in configs for wording in config.wordings]
        prompts = choose_prompting(plan, workload.prompts, wordings).prompts
        loaded = await stack.enter_async_context(AsyncExitStack())
        engine = await plan.open_local(next((config.loras for config in configs if config.loras), []))
        loaded.push_async_callback(engine.close)
        memory = PeakMemory()
        stack.callback(asyncio.create_task(memory.watch()).cancel)
        sizes, ceiling = workload.sizes(engine.context_length), workload.concurrency or plan.default_concurrency
        tracks = [Track(engine, prompts, config, sizes, ceiling) for config in configs]
        ours = tracks[0]
        fixed = [replace(ours, concurrency=number, admits_by_memory=False) for number in workload.fixed_concurrency]
        alone = replace(ours, concurrency=1, admits_by_memory=False, is_one_at_a_time=True)
        baselines = [alone.sized(sizes.baseline_questions)] if sizes.baseline_questions else []
        warm_up = await replace(ours, sizes=replace(sizes, turns=2)).sized(1, 0).run()
        with counting("round", workload.rounds) as advance:
            for _ in range(workload.rounds):
                for track in (*tracks, *fixed, *baselines):
                    await track.run()
                advance(f"{ours.laps[-1].seconds:.0f} s")
        with_bare = plan.name == "vllm" and not workload.skip_bare
        shares = await _shares_of_bare(ours.sized(tool_delay=0), plan, workload, warm_up, loaded) if with_bare else None

    arms = [_arm(track, tracks, warm_up) for track in (*tracks, *fixed)]
    best = min(fixed, key=lambda track: median(_seconds(track)), default=None)
    result = WholeRun(
        **dict(arms[0]),
        model_name=plan.model.name,
        engine=plan.name,
        device=str(plan.model.device),
        sizes=sizes,
        arms=arms,
        over_best_fixed_concurrency=Spread.of_ratios(_seconds(ours), _seconds(best)) if best else None,
        share_of_bare_vllm=shares,
        peak_memory_gb=memory.bytes / 2**30,
    )
    for baseline in baselines:  # nothing in it overlaps, so its time grows with its questions
        scale = sizes.questions / sizes.baseline_questions
        scaled = [seconds * scale for seconds in _seconds(baseline)]
        result.baseline_seconds, result.speedups = Spread.of(scaled), Spread.of_ratios(scaled, _seconds(ours))
        result.speedup = result.speedups.median
        result.baseline_prefilled_tokens = round(baseline.laps[-1].prefilled_tokens * scale)
    return result


def _configs(workload: Workload, plan: EnginePlan) -> list[MethodConfig]:
    """Each method in each mode. With no mode given, all take parallel_kv's, so that they compare."""
    settings = MethodSettings("parallel_kv", workload.workers, workload.checkpoint)
    caches = resolve(replace(settings, min_cached_tokens=workload.min_cached_tokens), plan)
    configs = []
    for mode in dict.fromkeys(workload.worker_memory_mode or [caches.memory_mode]):
        for method in dict.fromkeys(workload.methods):
            if workload.worker_memory_mode:
                asked = RunSettings().changed(method=method, worker_memory_mode=mode)
                refuse_unused(unused_settings(asked), ["worker_memory_mode"])
            config = caches if method == "parallel_kv" else MethodConfig(method, workload.workers)
            configs.append(replace(config, memory_mode=mode))
    return configs


async def _shares_of_bare(
    ours: Track, plan: EnginePlan, workload: Workload, warm_up: Lap, loaded: AsyncExitStack
) -> Spread:
    """On a CPU the two take turns. A GPU has room for one at a time, so `loaded` is closed for the second."""
    from parallel_synthesis.perf.bare_vllm import BareVllm

    if plan.model.device.type != "cpu":
        for _ in range(workload.rounds):
            await ours.run()
        await loaded.aclose()
    bare_seconds = []
    with (
        closing(BareVllm(plan, ours.agent, ours.config)) as bare,
        counting("round beside bare vLLM", workload.rounds) as advance,
    ):
        await bare.repeat(warm_up.questions, 1)
        for number in range(workload.rounds):
            lap = ours.laps[number] if number < len(ours.laps) else await ours.run()
            bare_seconds.append(await bare.repeat(lap.questions, ours.concurrency))
            advance(f"{lap.seconds:.1f} s and {bare_seconds[-1]:.1f} s")
    return Spread.of_ratios(bare_seconds, _seconds(ours))


def _arm(track: Track, others: Sequence[Track], warm_up: Lap) -> Arm:
    config, last = track.config, track.laps[-1]
    # Strict: the system prompt counts as cached by the warm-up.
    known = warm_up.questions[0][0].token_ids
    shared = min(shared_length(known, agents[0].token_ids) for agents in last.questions)
    times = [lap.ttft_sec for lap in track.laps if lap.ttft_sec]
    arm = Arm(
        method=config.method,
        worker_memory_mode=config.memory_mode,
        fixed_concurrency=None if track.admits_by_memory else track.concurrency,
        seconds=Spread.of(_seconds(track)),
        questions_per_hour=Spread.of(3600 * track.sizes.questions / seconds for seconds in _seconds(track)),
        ttft_sec=median(times) if times else None,
        worker_turn_sec=median(lap.worker_turn_sec for lap in track.laps),
        prefilled_tokens=last.prefilled_tokens,
        least_prefilled_tokens=sum(least_prefill(agents, shared, config) for agents in last.questions),
    )
    for other in others if config.method == "parallel_kv" and track.admits_by_memory else ():
        if (other.config.method, other.config.memory_mode) == ("text_mas", config.memory_mode):
            arm.over_text = Spread.of_ratios(_seconds(other), _seconds(track))
    return arm


def _seconds(track: Track) -> list[float]:
    return [lap.seconds for lap in track.laps]
