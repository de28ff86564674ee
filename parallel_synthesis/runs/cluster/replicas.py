"""The driver's side: a question goes to the replica with the most room, and on to another if that one dies."""

import asyncio
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from parallel_synthesis.engines.keeper import Keeper
from parallel_synthesis.errors import EngineDead, GenerationError, UserError, describe
from parallel_synthesis.runs.cluster.actors import Pacers, Replica, keys_for_replicas
from parallel_synthesis.spec.engine import EngineSettings
from parallel_synthesis.system.terminal import say
from parallel_synthesis.team.plan import EngineFacts, TeamPlan
from parallel_synthesis.team.sample import Sample
from parallel_synthesis.transcript.events import TaskStarted
from parallel_synthesis.transcript.records import Row
from parallel_synthesis.transcript.task_log import TaskLog

log = logging.getLogger(__name__)
_TRIES = 3  # so that a question which itself kills engines does not take all of them
_CLOSING_SEC = 20


@dataclass(eq=False)
class _Slot:
    number: int
    actor: Any
    is_ready: bool = False
    questions: int = 0
    is_admitting: bool = False
    """A question waits there for memory. Another would only wait behind it, while other replicas may have room."""


class Replicas:
    def __init__(self, engine: EngineSettings, count: int, concurrency: int, keeper: Keeper | None) -> None:
        """Needs a connection, which it closes."""
        self.facts: EngineFacts | None = None
        self._concurrency = concurrency
        self._changed = asyncio.Event()
        self._last_fault = ""
        resources = _resources(engine, count)
        # Beside the driver, without which the run ends anyway.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
        pacers = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(Pacers)
        self._pacers = pacers.options(scheduling_strategy=here, max_concurrency=2**16).remote()
        replica = ray.remote(Replica).options(
            **resources, scheduling_strategy="SPREAD", max_concurrency=concurrency + 1
        )
        self._live = [_Slot(number, replica.remote(keeper)) for number in range(1, count + 1)]
        self._opening: list[asyncio.Task[None]] = []

    def take_on(self, plan: TeamPlan) -> None:
        """Each replica takes questions as soon as it has loaded."""
        for opening in self._opening:
            opening.cancel()
        for slot in self._live:
            slot.is_ready = slot.is_admitting = False
        self.facts, stored = None, ray.put(plan)
        self._opening = [asyncio.create_task(self._open(slot, stored)) for slot in self._live]

    async def answer(self, sample: Sample, task_log: TaskLog, start: TaskStarted, scratch_root: Path) -> Row:
        """No disk is shared, so agents' files stay on their replica, and `scratch_root` has no use."""
        try:
            attachments = {path.name: path.read_bytes() for path in sample.task.attachments}
        except OSError as error:
            return _failed(sample, task_log, describe(error))
        for _ in range(_TRIES):
            slot = await self._take_room()
            try:
                stream = slot.actor.answer.remote(sample, attachments, task_log.events, start)
                outcome = await _outcome(self._follow(slot, stream, task_log))
            finally:
                slot.questions -= 1
                self._changed.set()
            if isinstance(outcome, Row):
                return outcome.model_copy(update={"file_paths": sample.file_paths})
            self._lose(slot, outcome)
        return _failed(sample, task_log, f"{_TRIES} replicas died while they had this task. {self._last_fault}")

    async def _follow(self, slot: _Slot, stream: Any, task_log: TaskLog) -> Row | EngineDead:
        async for reference in stream:
            news, self.facts = await reference
            if isinstance(news, Row | EngineDead):
                return news
            if isinstance(news, TaskStarted):
                slot.is_admitting = False
                self._changed.set()
            task_log.emit(news)
        return EngineDead("It stopped without a row.")

    async def close(self) -> None:
        for opening in self._opening:
            opening.cancel()
        if ready := [slot.actor.close.remote() for slot in self._live if slot.is_ready]:
            await asyncio.to_thread(ray.wait, ready, num_returns=len(ready), timeout=_CLOSING_SEC)
        ray.shutdown()

    async def _open(self, slot: _Slot, plan: Any) -> None:
        if fault := await _outcome(slot.actor.open.remote(plan, keys_for_replicas(), self._pacers)):
            self._lose(slot, fault)
        else:
            slot.is_ready = True
            self._changed.set()
            say(f"Replica {slot.number} is ready.")

    async def _take_room(self) -> _Slot:
        while self._live:
            ready = [slot for slot in self._live if slot.is_ready and not slot.is_admitting]
            if roomy := [slot for slot in ready if slot.questions < self._concurrency]:
                slot = min(roomy, key=lambda slot: slot.questions)
                slot.questions, slot.is_admitting = slot.questions + 1, True
                return slot
            self._changed.clear()
            await self._changed.wait()
        raise EngineDead(f"No replica is left. {self._last_fault}")

    def _lose(self, slot: _Slot, fault: Exception) -> None:
        if slot in self._live:
            self._live.remove(slot)
            self._last_fault = str(fault)
            ray.kill(slot.actor)
            self._changed.set()
            if self._live:
                log.warning("Replica %d is lost, and the others take over its questions. %s", slot.number, fault)


async def _outcome(call: Any) -> Any:
    try:
        return await call
    except RayError as error:
        cause = getattr(error, "cause", None)
        return EngineDead(describe(cause) if isinstance(cause, Exception) else "Its process or its node died.")


def _resources(engine: EngineSettings, count: int) -> dict[str, float]:
    cluster = ray.cluster_resources()
    if engine.engine == "openai":
        return {"num_cpus": 0}
    if engine.device != "cpu" and (gpus := cluster.get("GPU", 0)):
        if (needed := count * engine.tensor_parallel_size) > gpus:
            raise UserError(f"--replicas {count} needs {needed} GPUs, and the cluster has {gpus:g}.")
        return {"num_cpus": 0, "num_gpus": engine.tensor_parallel_size}
    # Ray gives an actor as many threads as it has CPUs.
    nodes = [cpus for node in ray.nodes() if node["Alive"] and (cpus := node["Resources"].get("CPU"))]
    return {"num_cpus": min(nodes) // -(-count // len(nodes)) if nodes else 0}


def _failed(sample: Sample, task_log: TaskLog, why: str) -> Row:
    task_log.fail_all(error := GenerationError(why))
    return sample.row(task_log, error)
