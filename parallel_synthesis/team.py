"""The one way from settings to an engine, tools and a method. Runs, replays, replicas and Python users all take it.

A `TeamPlan` has checked everything but loaded no weights. Opening it gives a `LoadedTeam`, which turns
samples into rows. `Team` is the two behind the public Python interface.
"""

import logging
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from parallel_synthesis.added_tools import with_added_tools
from parallel_synthesis.agent.deadline import Deadline
from parallel_synthesis.agent.settings import AgentSettings
from parallel_synthesis.benchmarks.base import Benchmark
from parallel_synthesis.benchmarks.corpus_files import load_corpus
from parallel_synthesis.benchmarks.gaia import OwnQuestions
from parallel_synthesis.benchmarks.grader import Grader
from parallel_synthesis.benchmarks.scorers.settings import ScorerSettings
from parallel_synthesis.benchmarks.task import Task
from parallel_synthesis.engines.clock import Clock
from parallel_synthesis.engines.factory import EnginePlan
from parallel_synthesis.engines.protocol import SentFields
from parallel_synthesis.engines.settings import EngineSettings
from parallel_synthesis.errors import EngineDead, ToolsRefused, UserError
from parallel_synthesis.events import Paused, TaskStarted
from parallel_synthesis.messages import ToolSchema
from parallel_synthesis.records import Row, ToolFormat, task_key
from parallel_synthesis.sample import DEFAULT_TASK_TIMEOUT, Sample
from parallel_synthesis.setting_kinds import FREE_TO_CHANGE
from parallel_synthesis.synthesis.method_config import MethodConfig, resolve
from parallel_synthesis.synthesis.methods.registry import METHODS, check_flags
from parallel_synthesis.synthesis.prompting import Precedent, Prompting, choose_prompting
from parallel_synthesis.synthesis.settings import MethodSettings
from parallel_synthesis.synthesis.solver import Solver
from parallel_synthesis.task_log import TaskLog
from parallel_synthesis.tools.corpus import Corpus
from parallel_synthesis.tools.function import FunctionTool
from parallel_synthesis.tools.recorded import RecordedExactly
from parallel_synthesis.tools.settings import Environment, ToolSettings
from parallel_synthesis.tools.toolbox import Toolbox

log = logging.getLogger(__name__)


@dataclass
class TeamPlan:
    """It can be sent to a replica, which then checks its own machine and takes the rest as it was decided here."""

    engine_settings: EngineSettings
    method: MethodSettings
    agent: AgentSettings
    tools: ToolSettings | None
    task_timeout: float
    functions: Sequence[Callable[..., Any]] = ()
    given: Collection[str] = ()
    """The flags that the user typed."""
    resumed: Sequence[Precedent] = ()
    replayed: Sequence[Precedent] = ()
    benchmark: type[Benchmark] = OwnQuestions
    corpus: Corpus | None = None
    recorded_tools: Sequence[ToolSchema] = ()
    """The tools that were added to a replay's source. Unless they are added again, only their recordings serve."""

    def __post_init__(self) -> None:
        check_flags(self.method)
        self.environment = Environment.read()
        self.engine_settings = replace(self.engine_settings, engine=self.engine.name)
        self.tools = self.tools and self.tools.with_absolute_paths()  # a replica has another working folder
        _ = self.toolbox  # the checks that need no download come first

    def __getstate__(self) -> dict[str, Any]:
        _ = self.prompting, self.model_identity
        return {name: value for name, value in vars(self).items() if name not in ("engine", "toolbox")}

    @cached_property
    def engine(self) -> EnginePlan:
        with_spans = METHODS[self.method.method].reads_caches
        return EnginePlan(self.engine_settings, with_spans=with_spans, user_set=self.agent.set_by_user(self.given))

    @cached_property
    def toolbox(self) -> Toolbox:
        built_in = Toolbox.standard(
            self.tools or ToolSettings(no_tools=True),
            self.environment,
            usual=self.benchmark.tools,
            corpus=self.corpus,
            has_paragraphs=self.benchmark.brings_paragraphs,
        )
        toolbox = built_in.with_tools(list(map(FunctionTool, self.functions)))
        toolbox = with_added_tools(toolbox, self.tools, self.engine_settings) if self.tools else toolbox
        return toolbox.with_added(
            [RecordedExactly(each) for each in self.recorded_tools if each["name"] not in toolbox.tools]
        )

    @cached_property
    def config(self) -> MethodConfig:
        return resolve(self.method, self.engine)

    @cached_property
    def prompting(self) -> Prompting:
        precedents = [*self.resumed, *self.config.precedents, *self.replayed]
        prompting = choose_prompting(
            self.engine, self.method.prompts, self.method.prompt_version, precedents, self.benchmark.answers
        )
        if self.config.varied_approaches and not prompting.prompts.approaches(list(self.toolbox.tools)):
            raise UserError("--worker_approaches varied needs prompts that list approaches: pass --prompt_version 2.")
        return prompting

    @cached_property
    def model_identity(self) -> str | None:
        return self.engine.model_identity

    async def open(self) -> "LoadedTeam":
        if self.engine.model_identity != self.model_identity:
            raise UserError(
                f"A replica has the model as {self.engine.model_identity}, and the run records it as "
                f"{self.model_identity}. Pass --dtype, and give every node the same model."
            )
        prompts, toolbox = self.prompting.prompts, self.toolbox.in_version(self.prompting.tool_version)
        if self.corpus:
            _ = self.corpus.index  # now, or the first search would hold up every agent
        async with AsyncExitStack() as running:
            await running.enter_async_context(toolbox.opened())
            engine = await self.engine.open(self.config.loras)
            running.push_async_callback(engine.close)
            solver = Solver(engine, self.config, prompts, self.agent, self.benchmark())
            return LoadedTeam(self, solver, toolbox, running.pop_all())


@dataclass(frozen=True)
class EngineFacts:
    """What only a running engine can tell. Each field goes into run_args.json."""

    tool_format: ToolFormat
    context_length: Annotated[int, FREE_TO_CHANGE]
    request_fields: Annotated[SentFields | None, FREE_TO_CHANGE]


@dataclass
class LoadedTeam:
    plan: TeamPlan
    solver: Solver
    toolbox: Toolbox
    running: AsyncExitStack
    """The engine, and what the tools need."""

    @property
    def facts(self) -> EngineFacts:
        engine = self.solver.engine
        return EngineFacts(self.solver.prompts.tool_format, engine.context_length, engine.sent)

    async def answer(
        self, sample: Sample, task_log: TaskLog, start: TaskStarted | None = None, scratch_root: Path | None = None
    ) -> Row:
        """Logs `start` once the engine has room for the task. Raises EngineDead when no further task can succeed."""
        leaks = self.plan.benchmark().leak_guard(sample.task)

        async def attempt() -> Row:
            async with self.solver.engine.admit(clock := Clock()) as engine:
                if start:
                    task_log.emit(start.model_copy(update={"time": time.time()}))
                clock.watch(lambda is_paused: task_log.emit(Paused(is_paused=is_paused)))
                solver, deadline = replace(self.solver, engine=engine), Deadline.after(self.plan.task_timeout, clock)
                return await sample.answer(solver, self.toolbox, leaks, deadline, task_log, scratch_root)

        try:
            return await attempt()
        except ToolsRefused as refusal:
            if not self.plan.prompting.may_fall_back:
                raise EngineDead(f"{refusal} Give it a tool parser, or pass --tool_format tags.") from None
            if self.solver.prompts.tool_format != "tags":
                log.warning("%s The tool format is tags from now on.", refusal)
                self.solver = replace(self.solver, prompts=self.solver.prompts.in_tags())
        # No request with tools has been answered, so nothing is lost.
        return await attempt()

    async def close(self) -> None:
        await self.running.aclose()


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
        method, agent = method or MethodSettings(), agent or AgentSettings()
        self._plan = TeamPlan(engine, method, agent, built_in_tools, task_timeout, functions=tools)
        log.info("%s", self._plan.prompting)
        self._loaded: LoadedTeam | None = None

    async def __aenter__(self) -> Self:
        if self._plan.tools and self._plan.tools.corpus:
            self._plan = replace(self._plan, corpus=await load_corpus(self._plan.tools.corpus))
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
        attachments = tuple(map(Path, files))
        if missing := [path for path in attachments if not path.is_file()]:
            raise UserError(f"{missing[0]} is not a file.")
        names = [path.name for path in attachments]
        if len(set(names)) < len(names):
            raise UserError("Agents see attachments by base name, so two of them cannot share one.")
        task = Task(task_key(question, names), question, None, gold, attachments)
        row = await self._loaded.answer(Sample(task), TaskLog())
        await Grader(OwnQuestions(), ScorerSettings()).grade(row)
        return row
