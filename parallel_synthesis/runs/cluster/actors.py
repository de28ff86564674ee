"""What runs in the cluster: replicas, and the one pacer that their tools share."""

import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from parallel_synthesis.engines.keeper import Keeper
from parallel_synthesis.errors import EngineDead, UserError
from parallel_synthesis.system.temporary import temporary_folder
from parallel_synthesis.team.plan import EngineFacts, TeamPlan
from parallel_synthesis.team.sample import Sample
from parallel_synthesis.tools.web.transport import Turns
from parallel_synthesis.transcript.events import Event, TaskStarted
from parallel_synthesis.transcript.records import Row
from parallel_synthesis.transcript.task_log import TaskLog

_KEY_VARIABLES = ("OPENAI_API_KEY", "HF_TOKEN")


def keys_for_replicas() -> dict[str, str]:
    """Sent as data, since Ray shows a runtime environment in its logs and dashboard."""
    return {name: os.environ[name] for name in _KEY_VARIABLES if name in os.environ}


class Pacers:
    def __init__(self) -> None:
        self._turns: defaultdict[str, Turns] = defaultdict(Turns)

    async def wait(self, service: str, interval_sec: float) -> None:
        await self._turns[service].wait(interval_sec)

    async def slow_down(self, service: str, pause_sec: float) -> None:
        await self._turns[service].slow_down(pause_sec)


class SharedTurns(Turns):
    def __init__(self, pacers: Any, service: str) -> None:
        self._pacers, self._service = pacers, service

    async def wait(self, interval_sec: float) -> None:
        import ray

        waiting = self._pacers.wait.remote(self._service, interval_sec)
        try:
            await waiting
        except asyncio.CancelledError:
            ray.cancel(waiting)  # or it would still take its place in the queue
            raise

    async def slow_down(self, pause_sec: float) -> None:
        await self._pacers.slow_down.remote(self._service, pause_sec)


class Replica:
    """Errors that the user can act on are returned, since Ray would wrap a raised one in its traceback."""

    def __init__(self, keeper: Keeper | None) -> None:
        self._keeper, self._running = keeper, AsyncExitStack()
        self._changing = asyncio.Lock()  # a run may end while a slow replica still loads for it

    async def open(self, plan: TeamPlan, keys: dict[str, str], pacers: Any) -> UserError | None:
        """In place of the team before."""
        os.environ.update(keys)
        async with self._changing:
            await self._running.aclose()
            try:
                for service, pacer in plan.toolbox.pacers.items():
                    pacer.turns = SharedTurns(pacers, service)
                self._team = await plan.open(self._keeper)
            except UserError as error:
                return error
            self._running.push_async_callback(self._team.close)
        return None

    async def answer(
        self, sample: Sample, attachments: dict[str, bytes], events: list[Event], start: TaskStarted
    ) -> AsyncIterator[tuple[Event | Row | EngineDead, EngineFacts]]:
        """Carries on from `events`. Yields each new one, for the driver's journal, and last the outcome."""
        news: asyncio.Queue[Event | None] = asyncio.Queue()
        with temporary_folder() as folder:
            task = replace(sample.task, attachments=_unpack(attachments, Path(folder)))
            answering = asyncio.create_task(
                self._team.answer(replace(sample, task=task), TaskLog(events, news.put_nowait), start)
            )
            answering.add_done_callback(lambda _: news.put_nowait(None))
            try:
                while event := await news.get():
                    yield event, self._team.facts
                yield answering.result(), self._team.facts
            except EngineDead as error:
                yield error, self._team.facts
            finally:
                answering.cancel()

    async def close(self) -> None:
        await self._running.aclose()
        if self._keeper:
            await self._keeper.close()


def _unpack(attachments: dict[str, bytes], folder: Path) -> tuple[Path, ...]:
    for name, content in attachments.items():
        (folder / name).write_bytes(content)
    return tuple(folder / name for name in attachments)
