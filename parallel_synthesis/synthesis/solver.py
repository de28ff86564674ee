"""Answers one question: starts the workers, hands their work to the synthesizer, and runs that."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from parallel_synthesis.agent.budget import reply_reserve
from parallel_synthesis.agent.deadline import Deadline
from parallel_synthesis.agent.loop import Agent, Outcome
from parallel_synthesis.agent.prompts import Documents, Prompts
from parallel_synthesis.agent.settings import AgentSettings
from parallel_synthesis.concurrency import for_each
from parallel_synthesis.engines.protocol import Conversation, Engine, KVEngine, Span
from parallel_synthesis.kv.layout import SpanShape
from parallel_synthesis.records import (
    SINGLE_AGENT_ROLE,
    SYNTHESIZER_ROLE,
    WORKER_ROLE_PREFIX,
    AgentRecord,
    Message,
)
from parallel_synthesis.synthesis.memory_modes import as_text
from parallel_synthesis.synthesis.method_config import MethodConfig
from parallel_synthesis.synthesis.synthesizer_input import Branch, InputBuilder, SynthesizerInput
from parallel_synthesis.task_log import TaskLog
from parallel_synthesis.tools.toolbox import TaskTools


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


@dataclass(frozen=True)
class Solver:
    engine: Engine
    config: MethodConfig
    prompts: Prompts
    settings: AgentSettings

    async def solve(self, question: Question) -> list[AgentRecord]:
        """The agents that ran. The last one gives the answer."""
        opening = self.opening(question)
        if self.config.method == "baseline":
            await self._agent(question, "Agent", SINGLE_AGENT_ROLE, self.engine.start(opening)).run()
            return question.log.records
        prompt_ids = self.kv_engine.chat.first_prompt(opening) if self.config.layout else []
        longest_output = min(self.settings.max_new_tokens, self.engine.context_length)
        span_tokens = len(prompt_ids) + self.config.num_workers * longest_output
        async with self.kv_engine.reserve(span_tokens) if self.config.layout else nullcontext():
            # Computed before the workers start, who then find it in the prefix cache.
            anchor = await self.anchor(prompt_ids)
            branches = await self._run_workers(question, opening, anchor)
            if branches:  # with every worker lost, a synthesizer could only guess
                await self.synthesize(question, opening, branches, anchor)
        return question.log.records

    def opening(self, question: Question) -> list[Message]:
        plain = self.engine.plain
        tools, documents = question.tools, None
        if tools.corpus and "search" in tools.toolbox.tools:
            documents = Documents()
        elif tools.corpus:
            documents = Documents([plain(f"{each.title}\n{each.text}".strip()) for each in tools.corpus.documents])
        return self.prompts.opening(tools.schemas, plain(question.text), list(map(plain, question.files)), documents)

    async def anchor(self, prompt_ids: Sequence[int]) -> Span | None:
        if self.config.layout != "anchored":
            return None
        return await self.kv_engine.prefill(prompt_ids, SpanShape.between(0, len(prompt_ids)))

    async def synthesize(
        self, question: Question, opening: Sequence[Message], branches: Sequence[Branch], anchor: Span | None
    ) -> AgentRecord:
        """Called the moment that the last worker is done, so TTFT includes all preparation."""
        workers_done = time.perf_counter()
        return await self.run_synthesizer(question, self.input_builder.build(opening, branches, anchor), workers_done)

    async def run_synthesizer(
        self, question: Question, given: SynthesizerInput, ready_at: float | None = None
    ) -> AgentRecord:
        conversation = given.start(self.engine, self.config)
        memory_tokens = given.memory.num_tokens if given.memory else 0
        agent = self._agent(
            question, "Synthesizer", SYNTHESIZER_ROLE, conversation, ready_at=ready_at, memory_tokens=memory_tokens
        )
        return (await agent.run()).record

    @property
    def input_builder(self) -> InputBuilder:
        # Twice, so that the synthesizer can call a tool and still reply.
        reserve = 2 * reply_reserve(self.settings, self.engine.context_length)
        return InputBuilder(self.engine, self.prompts, self.config, reserve)

    @property
    def kv_engine(self) -> KVEngine:
        assert isinstance(self.engine, KVEngine)  # EnginePlan refuses parallel_kv on any other
        return self.engine

    async def _run_workers(self, question: Question, opening: Sequence[Message], anchor: Span | None) -> list[Branch]:
        """What the workers that did not fail hand on."""
        question = replace(question, deadline=question.deadline.for_workers())
        workers = [
            self._agent(
                question,
                f"Worker {number}",
                f"{WORKER_ROLE_PREFIX}{number}",
                self.engine.start(opening, capture=self.config.layout is not None),
                # With no anchor, the first worker would have computed the shared prompt.
                prefilled_tokens=anchor.prefilled_tokens if anchor and number == 1 else None,
            )
            for number in range(1, self.config.num_workers + 1)
        ]
        outcomes: dict[str, Outcome] = {}

        async def run(worker: Agent) -> None:
            outcomes[worker.role] = await worker.run()

        with suppress(TimeoutError):  # one slow worker must not cost the others' work
            async with asyncio.timeout(question.deadline.seconds_left):
                await for_each(workers, run, len(workers))
        for worker in workers:
            if worker.role not in outcomes:
                question.log.fail(worker.role, "The task timed out before this worker had finished (--task_timeout).")
        finished = [outcomes[worker.role] for worker in workers if worker.role in outcomes]
        return [await self._branch(outcome) for outcome in finished if not outcome.record.error]

    async def _branch(self, outcome: Outcome) -> Branch:
        record, span, last = outcome.record, outcome.span, outcome.record.turns[-1]
        if self.config.layout and span is None and last.output_tokens:
            # Its last reply came from the journal, so the cache is computed again from the tokens.
            span = await self.kv_engine.prefill(
                record.token_ids[: last.end], SpanShape.between(last.prompt_tokens, last.end)
            )
        return Branch(as_text(record.messages, "final_output"), record.final_answer, span)

    def _agent(self, question: Question, name: str, role: str, conversation: Conversation, **extras: Any) -> Agent:
        return Agent(
            name=name,
            role=role,
            task_id=question.task_id,
            question=self.engine.plain(question.text),
            engine=self.engine,
            conversation=conversation,
            schemas=question.tools.schemas,
            call_tool=question.tools.for_agent(role),
            prompts=self.prompts,
            settings=self.settings,
            task_log=question.log,
            began=question.began,
            deadline=question.deadline,
            **extras,
        )
