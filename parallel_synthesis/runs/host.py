"""Where a run's team works: in this process, or on replicas. A study keeps one for all of a model's runs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from parallel_synthesis.engines.keeper import Keeper
from parallel_synthesis.runs.cluster.connection import connect
from parallel_synthesis.team.plan import EngineFacts, TeamPlan
from parallel_synthesis.team.sample import Sample
from parallel_synthesis.transcript.events import TaskStarted
from parallel_synthesis.transcript.records import Row
from parallel_synthesis.transcript.task_log import TaskLog

if TYPE_CHECKING:
    from parallel_synthesis.runs.cluster.replicas import Replicas


class Answerer(Protocol):
    """Turns samples into rows: a team in this process, replicas of one, or a recount."""

    @property
    def facts(self) -> EngineFacts | None: ...

    async def answer(self, sample: Sample, task_log: TaskLog, start: TaskStarted, scratch_root: Path) -> Row:
        """Logs `start` when the work begins, which may have to wait for memory."""


class Host:
    def __init__(self, keeper: Keeper | None = None) -> None:
        self._keeper = keeper
        self._replicas: Replicas | None = None

    @asynccontextmanager
    async def team(self, plan: TeamPlan, concurrency: int) -> AsyncIterator[Answerer]:
        if not (scale := plan.settings.scale).uses_ray:
            team = await plan.open(self._keeper)
            try:
                yield team
            finally:
                await team.close()
            return
        if not self._replicas:
            connect(scale.ray_address)
            from parallel_synthesis.runs.cluster.replicas import Replicas

            self._replicas = Replicas(plan.settings.engine, scale.replicas or 1, concurrency, self._keeper)
        self._replicas.take_on(plan)
        yield self._replicas

    async def aclose(self) -> None:
        if self._replicas:
            await self._replicas.close()
        if self._keeper:
            await self._keeper.close()
