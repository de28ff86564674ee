"""The Python interface: a method on your own questions, with your own tools."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

from parallel_synthesis.agent.settings import AgentSettings
from parallel_synthesis.engines.factory import EnginePlan
from parallel_synthesis.engines.settings import EngineSettings
from parallel_synthesis.errors import UserError
from parallel_synthesis.gaia.dataset import Task
from parallel_synthesis.records import Row, task_key
from parallel_synthesis.runner.answerer import LocalAnswerer, Setup
from parallel_synthesis.runner.answering import Assignment
from parallel_synthesis.store.settings import OutputSettings
from parallel_synthesis.synthesis.prompting import choose_prompting
from parallel_synthesis.synthesis.recipe import resolve
from parallel_synthesis.synthesis.settings import MethodSettings
from parallel_synthesis.tools.function import FunctionTool
from parallel_synthesis.tools.settings import Environment, ToolSettings
from parallel_synthesis.tools.toolbox import Toolbox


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
        task_timeout: float = OutputSettings.task_timeout,
    ) -> None:
        """`tools` are typed functions, offered beside the built-in four; `built_in_tools=None` leaves those out."""
        method, environment = method or MethodSettings(), Environment.read()
        agent = agent or AgentSettings()
        self._plan = EnginePlan(engine, with_spans=method.method == "parallel_kv", user_set=agent.set_by_user())
        given = Toolbox.standard(built_in_tools, environment) if built_in_tools else Toolbox([], environment)
        by_name = given.tools | {function.__name__: FunctionTool(function) for function in tools}
        self._toolbox = Toolbox(list(by_name.values()), environment, given.sandbox)
        recipe = resolve(method, self._plan)
        prompting = choose_prompting(self._plan, method.prompts, method.prompt_version, recipe.precedents)
        self._setup = Setup(recipe, prompting, agent, task_timeout)
        self._answerer: LocalAnswerer | None = None

    async def __aenter__(self) -> Self:
        self._answerer = await LocalAnswerer.open(self._plan, self._toolbox, self._setup)
        return self

    async def __aexit__(self, *_: object) -> None:
        answerer, self._answerer = self._answerer, None
        if answerer:
            await answerer.close()

    async def ask(self, question: str, files: Sequence[str | Path] = (), *, gold: str | None = None) -> Row:
        """The row that a run would store. Questions asked at the same time are batched."""
        if self._answerer is None:
            raise UserError("Ask inside `async with Team(...) as team:`.")
        attachments = tuple(map(Path, files))
        if missing := [path for path in attachments if not path.is_file()]:
            raise UserError(f"{missing[0]} is not a file.")
        names = [path.name for path in attachments]
        if len(set(names)) < len(names):
            raise UserError("Agents see attachments by base name, so two of them cannot share one.")
        return await self._answerer.answer(
            Assignment(Task(task_key(question, names), question, None, gold, attachments))
        )
