"""What runs in the cluster: replicas, and the one pacer that their searches share."""

import os
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from parallel_synthesis.engines.factory import EnginePlan
from parallel_synthesis.engines.settings import EngineSettings
from parallel_synthesis.errors import EngineDead, UserError
from parallel_synthesis.records import Row
from parallel_synthesis.runner.answerer import EngineFacts, LocalAnswerer, Setup
from parallel_synthesis.runner.answering import Assignment
from parallel_synthesis.tools.settings import Environment, ToolSettings
from parallel_synthesis.tools.toolbox import Toolbox
from parallel_synthesis.tools.web.transport import Pacer

_KEY_VARIABLES = ("OPENAI_API_KEY", "HF_TOKEN")


def _keys() -> dict[str, str]:
    return {name: os.environ[name] for name in _KEY_VARIABLES if name in os.environ}


@dataclass(frozen=True)
class Blueprint:
    """All that a replica needs but the model, so that no disk has to be shared."""

    engine: EngineSettings
    model_identity: str | None
    user_set: frozenset[str]
    setup: Setup
    tools: ToolSettings
    environment: Environment
    keys: dict[str, str] = field(default_factory=_keys, repr=False)
    """Sent as data, since Ray shows a runtime environment in its logs and dashboard."""


class Pacers:
    def __init__(self) -> None:
        self._pacers: dict[str, Pacer] = {}

    async def wait(self, service: str, interval_sec: float) -> None:
        await self._pacers.setdefault(service, Pacer(interval_sec)).wait()


class SharedPacer(Pacer):
    def __init__(self, pacers: Any, service: str, interval_sec: float) -> None:
        super().__init__(interval_sec)
        self._pacers, self._service = pacers, service

    async def wait(self) -> None:
        await self._pacers.wait.remote(self._service, self.interval_sec)


class Replica:
    """Errors that the user can act on are returned, since Ray would wrap a raised one in its traceback."""

    async def open(self, blueprint: Blueprint, pacers: Any) -> UserError | None:
        os.environ.update(blueprint.keys)
        try:
            toolbox = Toolbox.standard(blueprint.tools, blueprint.environment)
            toolbox.pace_searches(lambda service, interval_sec: SharedPacer(pacers, service, interval_sec))
            plan = EnginePlan(
                blueprint.engine, with_spans=bool(blueprint.setup.recipe.layout), user_set=blueprint.user_set
            )
            if plan.model_identity != blueprint.model_identity:
                raise UserError(
                    f"A replica has the model as {plan.model_identity}, and the run records it as "
                    f"{blueprint.model_identity}. Pass --dtype, and give every node the same model."
                )
            self._answerer = await LocalAnswerer.open(plan, toolbox, blueprint.setup)
        except UserError as error:
            return error
        return None

    async def answer(
        self, assignment: Assignment, attachments: dict[str, bytes]
    ) -> tuple[Row, EngineFacts] | EngineDead:
        with tempfile.TemporaryDirectory(prefix="parallel-synthesis-") as folder:
            task = replace(assignment.task, attachments=_unpack(attachments, Path(folder)))
            try:
                return await self._answerer.answer(replace(assignment, task=task)), self._answerer.facts
            except EngineDead as error:
                return error

    async def close(self) -> None:
        await self._answerer.close()


def _unpack(attachments: dict[str, bytes], folder: Path) -> tuple[Path, ...]:
    for name, content in attachments.items():
        (folder / name).write_bytes(content)
    return tuple(folder / name for name in attachments)
