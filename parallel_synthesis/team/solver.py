"""What every method works with: one question, and the engine, prompts and settings that make its agents."""

import time
from collections.abc import Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from parallel_synthesis.context import last_context
from parallel_synthesis.engines.protocol import Conversation, Engine, KVEngine, Memory, Span
from parallel_synthesis.errors import CacheLost, EngineDead, GenerationError
from parallel_synthesis.kv.layout import SpanShape
from parallel_synthesis.spec.team import AgentSettings
from parallel_synthesis.tasks.base import Benchmark
from parallel_synthesis.tasks.gaia import OwnQuestions
from parallel_synthesis.team.agent.budget import reply_reserve
from parallel_synthesis.team.agent.deadline import Deadline
from parallel_synthesis.team.agent.loop import Agent
from parallel_synthesis.team.branch import Branch
from parallel_synthesis.team.memory_modes import SpanChoice, as_text
from parallel_synthesis.team.mender import Mender
from parallel_synthesis.team.method_config import MethodConfig
from parallel_synthesis.team.prompts import Documents, Prompts
from parallel_synthesis.team.synthesizer_input import InputBuilder, SynthesizerInput
from parallel_synthesis.tools.read_workers import ReadWorkers
from parallel_synthesis.tools.toolbox import TaskTools
from parallel_synthesis.transcript.events import Kept
from parallel_synthesis.transcript.records import SYNTHESIZER_ROLE, AgentKind, AgentRecord, Message
from parallel_synthesis.transcript.task_log import TaskLog


@dataclass
class Question:
    """All that agents may know of a task. It has no place for the gold answer."""

    task_id: str
    text: str
    files: list[str]
    tools: TaskTools
    began: float = field(default_factory=time.perf_counter)
    deadline: Deadline = field(default_factory=Deadline)
    log: TaskLog = field(default_factory=TaskLog)
    """Where the agents' events go. Agents that it already knows carry on from where they are."""
    kept: Mapping[str, AgentRecord] = field(default_factory=dict)
    """Agents of an attempt that failed later, which need not run again."""
    context: str = ""
    """What stands in front of the question."""


@dataclass(frozen=True)
class Solver:
    engine: Engine
    config: MethodConfig
    prompts: Prompts
    settings: AgentSettings
    benchmark: Benchmark = field(default_factory=OwnQuestions)
    """It says when two answers are the same."""
    crew: Sequence["Solver"] = ()
    """One for each worker, if they have models or sampling of their own."""
    model: str | None = None
    """Set in a crew's member whose model is not the run's."""

    def opening(self, question: Question) -> list[Message]:
        plain = self.engine.plain
        tools, documents = question.tools, None
        if tools.corpus and "search" in tools.toolbox.tools:
            documents = Documents()
        elif tools.corpus:
            documents = Documents([plain(f"{each.title}\n{each.text}".strip()) for each in tools.corpus.documents])
        files = list(map(plain, question.files))
        return self.prompts.opening(tools.schemas, plain(question.text), files, documents, plain(question.context))

    def for_synthesizer(self, question: Question, workers: Sequence[AgentRecord]) -> Question:
        if not self.config.read_transcripts:
            return question
        reader = ReadWorkers(workers, question.tools.toolbox.environment.visit_max_chars)
        return replace(question, tools=replace(question.tools, toolbox=question.tools.toolbox.with_tools([reader])))

    async def anchor(self, prompt_ids: Sequence[int]) -> Span | None:
        if self.config.layout != "anchored":
            return None
        return await self.kv_engine.prefill(prompt_ids, SpanShape.between(0, len(prompt_ids)))

    def span_choice(self, messages: Sequence[Message]) -> SpanChoice:
        """For a worker whose conversation begins with `messages`."""
        mode, is_anchored = self.config.memory_mode, self.config.layout != "paper"
        cuts_system = mode == "full_prompt_output_no_system" and not is_anchored
        system_tokens = self.kv_engine.chat.system_tokens(messages) if cuts_system else 0
        return SpanChoice(mode, is_anchored, system_tokens)

    def text_branch(self, worker: AgentRecord, opening: Sequence[Message]) -> Branch:
        """A worker's prompt is left out where the synthesizer has it, or is told the worker's assignment instead."""
        messages = last_context(worker).messages
        is_told = worker.assignment or worker.model or self.config.read_transcripts
        known = messages[: len(opening)] if is_told else opening
        text = as_text(messages, self.config.memory_mode, self.prompts, known) if worker.has_finished else ""
        return Branch(text, worker.final_answer, None, worker.role, worker.assignment, worker)

    async def synthesize(
        self,
        question: Question,
        opening: Sequence[Message],
        branches: Sequence[Branch],
        anchor: Span | None,
        workers_done: float | None = None,
        staged: Memory | Mender | None = None,
    ) -> AgentRecord:
        """TTFT counts from `workers_done`, or from now, so it includes all preparation."""
        workers_done = workers_done or time.perf_counter()
        given = await self.input_for(question.text, opening, branches, anchor, staged)
        return await self.run_synthesizer(question, given, workers_done)

    async def input_for(
        self,
        question: str,
        opening: Sequence[Message],
        branches: Sequence[Branch],
        anchor: Span | None,
        staged: Memory | Mender | None = None,
    ) -> SynthesizerInput:
        if self.config.layout == "mended":
            staged = staged or self.mender(question, opening)
        if isinstance(staged, Mender):
            async with aclosing(staged):
                return await staged.finish(branches)
        given = self.input_builder(question).build(opening, branches, anchor)
        return replace(given, memory=given.memory and given.memory.using(staged))

    def mender(self, question: str, opening: Sequence[Message]) -> Mender:
        return Mender(self.kv_engine, self.input_builder(question), opening)

    async def stage(self, spans: Sequence[Span], anchor: Span | None) -> Memory | None:
        """For all workers but the last. It only saves time, so its failure is none of the task's."""
        with suppress(GenerationError, EngineDead):
            return await self.kv_engine.stage(Memory(spans, anchor, self.config.mapper), self.config.lora)
        return None

    async def run_synthesizer(
        self, question: Question, given: SynthesizerInput, ready_at: float | None = None
    ) -> AgentRecord:
        """If the engine has no memory for the caches after all, the synthesizer begins again from the workers' text."""
        begun = question.log.agents.get(SYNTHESIZER_ROLE)
        if not (given.memory and begun and begun.last_reply and not begun.record.memory_tokens):
            with suppress(CacheLost):
                return await self._run_synthesizer(question, given, ready_at)
            del question.log.agents[SYNTHESIZER_ROLE]
        assert given.as_text
        given = given.as_text()
        handovers = [each.model_copy(update={"text_because": "out_of_memory"}) for each in given.given]
        without_adapter = replace(self, config=replace(self.config, lora=None))  # which was trained on caches
        return await without_adapter._run_synthesizer(question, replace(given, given=handovers), ready_at)

    async def _run_synthesizer(
        self, question: Question, given: SynthesizerInput, ready_at: float | None
    ) -> AgentRecord:
        agent = self.agent(
            question,
            "Synthesizer",
            SYNTHESIZER_ROLE,
            "synthesizer",
            given.start(self.engine, self.config),
            ready_at=ready_at,
            memory_tokens=given.memory.num_tokens if given.memory else 0,
            prefilled_tokens=given.prefilled_tokens,
            given=given.given,
        )
        return (await agent.run()).record

    def input_builder(self, question: str) -> InputBuilder:
        # Twice, so that the synthesizer can call a tool and still reply.
        reserve = 2 * reply_reserve(self.settings, self.engine.context_length)
        return InputBuilder(self.engine, self.prompts, self.config, reserve, self.engine.plain(question))

    @property
    def kv_engine(self) -> KVEngine:
        assert isinstance(self.engine, KVEngine)  # EnginePlan refuses parallel_kv on any other
        return self.engine

    def agent(
        self, question: Question, name: str, role: str, kind: AgentKind, conversation: Conversation, **extras: Any
    ) -> Agent:
        if (kept := question.kept.get(role)) and role not in question.log.agents:
            question.log.emit(Kept(role=role, record=kept))
        parents = [handover.role for handover in extras.get("given", ())]
        earlier = question.log.agents[role].record.tool_calls if role in question.log.agents else []
        return Agent(
            name=name,
            role=role,
            kind=kind,
            task_id=question.task_id,
            question=self.engine.plain(question.text),
            engine=self.engine,
            conversation=conversation,
            schemas=question.tools.schemas,
            call_tool=question.tools.for_agent(role, {call.name for call in earlier}, parents),
            release_tools=partial(question.tools.workspace.release, role),
            prompts=self.prompts,
            settings=self.settings,
            task_log=question.log,
            model=self.model,
            began=question.began,
            deadline=question.deadline,
            **extras,
        )
