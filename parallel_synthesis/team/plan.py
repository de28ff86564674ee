"""The one way from settings to an engine, tools and a method. Runs, replays, replicas and Python users all take it.

A `TeamPlan` has checked everything but loaded no weights. It opens as a `LoadedTeam`, which turns samples into rows.
"""

import logging
import time
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from parallel_synthesis.engines.clock import Clock
from parallel_synthesis.engines.factory import EnginePlan
from parallel_synthesis.engines.keeper import Keeper
from parallel_synthesis.engines.vllm.engine_args import affecting_answers
from parallel_synthesis.errors import EngineDead, ToolsRefused, UserError
from parallel_synthesis.spec.base import without_secrets
from parallel_synthesis.spec.inputs import SentFields, Wording
from parallel_synthesis.spec.run import RunSettings, RunSpec
from parallel_synthesis.spec.team import AgentSettings
from parallel_synthesis.spec.tools import FURTHER_TOOLS, Environment
from parallel_synthesis.system.digests import file_digest
from parallel_synthesis.tasks.base import Benchmark
from parallel_synthesis.tasks.gaia import OwnQuestions
from parallel_synthesis.team.agent.deadline import Deadline
from parallel_synthesis.team.crew import Member, open_crew, plan_crew, share_the_gpu
from parallel_synthesis.team.method_config import MethodConfig, resolve
from parallel_synthesis.team.prompting import Prompting, choose_prompting
from parallel_synthesis.team.sample import Sample
from parallel_synthesis.team.solver import Solver
from parallel_synthesis.tools.added import with_added_tools
from parallel_synthesis.tools.corpus import Corpus
from parallel_synthesis.tools.function import FunctionTool
from parallel_synthesis.tools.mcp.config import mcp_digest
from parallel_synthesis.tools.recorded import RecordedExactly
from parallel_synthesis.tools.toolbox import Toolbox
from parallel_synthesis.transcript.events import Paused, TaskStarted
from parallel_synthesis.transcript.messages import ToolSchema
from parallel_synthesis.transcript.records import Row, ToolFormat
from parallel_synthesis.transcript.task_log import TaskLog

log = logging.getLogger(__name__)


@dataclass
class TeamPlan:
    """It can be sent to a replica, which then checks its own machine and takes the rest as it was decided here."""

    settings: RunSettings
    functions: Sequence[Callable[..., Any]] = ()
    given: Collection[str] = ()
    """The flags that the user typed."""
    wordings: Sequence[Wording] = ()
    """Of the stored runs that this one follows."""
    benchmark: type[Benchmark] = OwnQuestions
    corpus: Corpus | None = None
    recorded_tools: Sequence[ToolSchema] = ()
    """The tools that were added to a replay's source. Unless they are added again, only their recordings serve."""
    context_length: int | None = None
    """That of the run that is resumed."""

    def __post_init__(self) -> None:
        environment = replace(Environment.read(), **asdict(self.settings.limits))
        share = environment.archive_requests_per_minute / self.settings.scale.num_shards
        self.environment = replace(environment, archive_requests_per_minute=share)
        # The date is always set, so that replicas and later commands have the same one.
        self.settings = self.settings.changed(engine=self.engine.name, date=self.engine.settings.day)
        _ = self.toolbox, self.crew  # the checks that need no download come first

    def __getstate__(self) -> dict[str, Any]:
        _ = self.prompting, self.model_identity, self.tool_names
        return {name: value for name, value in vars(self).items() if name not in ("engine", "toolbox", "crew")}

    @cached_property
    def engine(self) -> EnginePlan:
        settings, sampling = self.settings.engine, asdict(self.settings.agent)
        chosen = [name for name in sampling if name in self.given or sampling[name] != getattr(AgentSettings, name)]
        if self.context_length:  # a resumed run keeps its seed, which it could not drop if a server has none
            chosen = [name for name in chosen if name != "seed"]
        settings = replace(settings, max_model_len=settings.max_model_len or self.context_length)
        return EnginePlan(settings, with_spans=self.settings.method.reads_caches, user_set=chosen)

    @cached_property
    def toolbox(self) -> Toolbox:
        tools = self.settings.tools
        toolbox = Toolbox.standard(
            tools,
            self.environment,
            usual=self.benchmark.tools,
            corpus=self.corpus,
            has_paragraphs=self.benchmark.brings_paragraphs,
        )
        toolbox = with_added_tools(
            toolbox.with_added([*map(FunctionTool, self.functions)]), tools, self.settings.engine
        )
        missing = [each for each in self.recorded_tools if each["name"] not in toolbox.tools]
        return toolbox.with_added([*map(RecordedExactly, missing)])

    @property
    def offered(self) -> Toolbox:
        """The tools as the prompts have them."""
        return self.toolbox.only(self.tool_names).worded(self.prompting.prompts.tool_schemas)

    @cached_property
    def tool_names(self) -> list[str]:
        toolbox, prompting = self.toolbox, self.prompting
        asked = {*self.settings.tools.use_tools, *prompting.prompts.tool_schemas, *toolbox.added}
        unwanted = set(FURTHER_TOOLS) - asked if prompting.has_own_tools else set()
        if toolbox.browser_fault and "browser" not in unwanted | set(toolbox.added):
            if "browser" in asked:
                raise UserError(f"The browser tool is missing: {toolbox.browser_fault}")
            log.warning("Agents have no browser, and visit runs no scripts: %s", toolbox.browser_fault)
            unwanted.add("browser")
        return [name for name in toolbox.tools if name not in unwanted]

    @cached_property
    def crew(self) -> list[Member]:
        members = plan_crew(self.settings)
        if others := [member.engine for member in members if member.engine and member.engine.name != "openai"]:
            share_the_gpu([self.engine, *others])
        return members

    @cached_property
    def config(self) -> MethodConfig:
        return resolve(self.settings.method, self.engine)

    @cached_property
    def prompting(self) -> Prompting:
        """A checkpoint's own wording comes before that of a run which did not have it."""
        earlier = list(self.wordings)
        if checkpoint := self.config.checkpoint:
            revision = checkpoint.revision
            earlier = sorted([*earlier, checkpoint.wording], key=lambda each: each.checkpoint_revision != revision)
        prompting = choose_prompting(self.engine, self.settings.method.prompts, earlier, self.benchmark.answers)
        if self.config.approaches == "varied" and not prompting.prompts.approaches(list(self.toolbox.tools)):
            raise UserError("--worker_approaches varied needs prompts that list approaches, such as --prompts default.")
        return prompting

    @cached_property
    def model_identity(self) -> str | None:
        return self.engine.model_identity

    @property
    def spec(self) -> RunSpec:
        """All but what concerns the tasks. vLLM and servers tell their context only once they run."""
        engine, config, prompts, tools = self.engine, self.config, self.prompting.prompts, self.settings.tools
        toolbox, is_server = self.offered, engine.name == "openai"
        return RunSpec.of(self.settings).changed(
            dtype="auto" if is_server else str(engine.model.dtype).removeprefix("torch."),
            context_length=engine.settings.max_model_len if is_server else engine.model.context_length,
            engine_args_in_answers=without_secrets(affecting_answers(engine.settings.vllm_arguments)) or None,
            model_revision=engine.model_revision,
            worker_model_name=engine.settings.model_name,
            worker_model_revision=engine.model_revision,
            checkpoint_revision=config.checkpoint and config.checkpoint.revision,
            kv_layout=config.layout or "auto",
            min_cached_tokens=config.min_cached_tokens if config.layout == "mended" else None,
            worker_memory_mode=config.memory_mode,
            tool_format=prompts.tool_format,
            prompt_set=prompts.name,
            prompts_digest=prompts.digest,
            prompt_templates=prompts.templates,
            tool_schemas=toolbox.built_in,
            added_tools=toolbox.added,
            added_tool_schemas=[schema for schema in toolbox.schemas if schema["name"] in toolbox.added],
            tools_digest=tools.tools and file_digest(tools.tools),
            mcp_digest=tools.mcp_config and mcp_digest(tools.mcp_config),
            corpus_digest=self.corpus and self.corpus.digest,
            sandbox=toolbox.sandbox,
        )

    async def open(self, keeper: Keeper | None = None) -> "LoadedTeam":
        if self.engine.model_identity != self.model_identity:
            raise UserError(
                f"A replica has the model as {self.engine.model_identity}, and the run records it as "
                f"{self.model_identity}. Pass --dtype, and give every node the same model."
            )
        prompts, toolbox = self.prompting.prompts, self.offered
        if "browser" in toolbox.built_in and toolbox.browser_fault:
            raise UserError(f"A replica lacks the browser tool: {toolbox.browser_fault}")
        if self.corpus:
            _ = self.corpus.index  # now, or the first search would hold up every agent
        async with AsyncExitStack() as running:
            await running.enter_async_context(toolbox.opened())
            config = self.config
            if keeper and config.checkpoint and config.lora:  # the very one that the engine was loaded with
                config = replace(config, lora=keeper.loras[config.checkpoint.revision])
            engine = await (keeper.open(self.engine) if keeper else self.engine.open(config.loras))
            running.push_async_callback(engine.close)
            if self.context_length not in (None, engine.context_length):
                raise UserError(
                    f"The run began with a context of {self.context_length} tokens, and now has "
                    f"{engine.context_length}. Give it that context again, or pass another --output_dir."
                )
            solver = Solver(engine, config, prompts, self.settings.agent, self.benchmark())
            solver = replace(solver, crew=await open_crew(self.crew, solver, running, keeper))
            return LoadedTeam(self, solver, toolbox, running.pop_all())


@dataclass(frozen=True)
class EngineFacts:
    """What only a running engine can tell. Each field goes into the spec."""

    tool_format: ToolFormat
    context_length: int
    request_fields: SentFields | None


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
        leaks, timeout_sec = self.plan.benchmark().leak_guard(sample.task), self.plan.settings.output.task_timeout

        while True:
            try:
                async with self._admitted(clock := Clock(), in_turn=sample.takes_turns) as solver:
                    if start:
                        task_log.emit(start.model_copy(update={"time": time.time()}))
                    clock.watch(lambda is_paused: task_log.emit(Paused(is_paused=is_paused)))
                    deadline = Deadline.after(timeout_sec, clock)
                    return await sample.answer(solver, self.toolbox, leaks, deadline, task_log, scratch_root)
            except ToolsRefused as refusal:  # that server has answered no request with tools, so nothing is lost
                self._turn_to_tags(refusal)

    @asynccontextmanager
    async def _admitted(self, clock: Clock, *, in_turn: bool = False) -> AsyncIterator[Solver]:
        """By each engine, always in the same order."""
        solver = self.solver
        async with AsyncExitStack() as stack:
            engines = dict.fromkeys(each.engine for each in (solver, *solver.crew))
            admitted = {each: await stack.enter_async_context(each.admit(clock, in_turn=in_turn)) for each in engines}
            crew = [replace(each, engine=admitted[each.engine]) for each in solver.crew]
            yield replace(solver, engine=admitted[solver.engine], crew=crew)

    def _turn_to_tags(self, refusal: ToolsRefused) -> None:
        def fitted(solver: Solver) -> Solver:
            if solver.engine.takes_tools or solver.prompts.tool_format == "tags":
                return solver
            if solver.engine is self.solver.engine and not self.plan.prompting.may_fall_back:
                raise EngineDead(f"{refusal} Give it a tool parser, or pass --tool_format tags.") from None
            return replace(solver, prompts=replace(solver.prompts, tool_format="tags"))

        solver = replace(fitted(self.solver), crew=list(map(fitted, self.solver.crew)))
        if solver != self.solver:
            log.warning("%s The tool format is tags from now on.", refusal)
        self.solver = solver

    async def close(self) -> None:
        await self.running.aclose()
