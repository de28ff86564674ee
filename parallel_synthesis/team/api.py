"""`Team`: the Python interface."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from parallel_synthesis.errors import UserError
from parallel_synthesis.spec.engine import EngineSettings
from parallel_synthesis.spec.execution import DEFAULT_TASK_TIMEOUT, OutputSettings
from parallel_synthesis.spec.run import RunSettings
from parallel_synthesis.spec.tasks import ScorerSettings
from parallel_synthesis.spec.team import AgentSettings, MethodSettings
from parallel_synthesis.spec.tools import ToolLimits, ToolSettings
from parallel_synthesis.spec.unused import refuse_unused, unused_settings
from parallel_synthesis.tasks.corpus_files import load_corpus
from parallel_synthesis.tasks.gaia import OwnQuestions
from parallel_synthesis.tasks.grader import Grader
from parallel_synthesis.tasks.task import Task, checked_attachments
from parallel_synthesis.team.plan import LoadedTeam, TeamPlan
from parallel_synthesis.team.sample import Sample
from parallel_synthesis.transcript.records import Row, task_key
from parallel_synthesis.transcript.task_log import TaskLog

log = logging.getLogger(__name__)


class Team:
    """Workers and their synthesizer on one engine. `async with` loads the model, and frees it."""

    def __init__(
        self,
        engine: EngineSettings,
        method: MethodSettings | None = None,
        agent: AgentSettings | None = None,
        *,
        tools: Sequence[Callable[..., Any]] = (),
        built_in_tools: ToolSettings | None = ToolSettings(),  # noqa: B008 (frozen)
        task_timeout: float = DEFAULT_TASK_TIMEOUT,
    ) -> None:
        """`tools` are typed functions, offered beside the built-in four; `built_in_tools=None` leaves those out."""
        settings = RunSettings(
            engine=engine,
            method=method or MethodSettings(),
            agent=agent or AgentSettings(),
            tools=built_in_tools or ToolSettings(no_tools=True),
            limits=ToolLimits.read(),
            output=OutputSettings(task_timeout=task_timeout),
        )
        refuse_unused(unused_settings(settings), settings.values)
        self._plan = TeamPlan(settings, tools)
        log.info("%s", self._plan.prompting)
        self._loaded: LoadedTeam | None = None

    async def __aenter__(self) -> Self:
        if corpus := self._plan.settings.tools.corpus:
            self._plan = replace(self._plan, corpus=await load_corpus(corpus))
        self._loaded = await self._plan.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        loaded, self._loaded = self._loaded, None
        if loaded:
            await loaded.close()

    async def ask(self, question: str, files: Sequence[str | Path] = (), *, gold: str | None = None) -> Row:
        """The row that a run would store. Questions asked at the same time are batched."""
        if self._loaded is None:
            raise UserError("Ask inside `async with Team(...) as team:`.")
        attachments = checked_attachments(map(Path, files))
        task = Task(task_key(question, [path.name for path in attachments]), question, None, gold, attachments)
        row = await self._loaded.answer(Sample(task), TaskLog())
        await Grader(OwnQuestions(), ScorerSettings()).grade(row)
        return row
