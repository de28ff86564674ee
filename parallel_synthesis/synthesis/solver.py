"""Answers one question: starts the workers, hands their work to the synthesizer, and runs that."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

from parallel_synthesis.agent.loop import Agent, Outcome, reply_reserve
from parallel_synthesis.agent.prompts import Prompts
from parallel_synthesis.agent.settings import AgentSettings
from parallel_synthesis.engines.protocol import Conversation, Engine, KVEngine, Span
from parallel_synthesis.kv.layout import SpanShape
from parallel_synthesis.records import (
    SINGLE_AGENT_ROLE,
    SYNTHESIZER_ROLE,
    WORKER_ROLE_PREFIX,
    AgentRecord,
    Message,
)
from parallel_synthesis.synthesis.memory_modes import last_reply
from parallel_synthesis.synthesis.method_config import MethodConfig
from parallel_synthesis.synthesis.synthesizer_input import Branch, InputBuilder, SynthesizerInput
from parallel_synthesis.tools.toolbox import TaskTools


@dataclass
class Question:
    """All that agents may know of a task. It has no place for the gold answer."""

    task_id: str
    text: str
    files: list[str]
    tools: TaskTools
    began: float = field(default_factory=time.perf_counter)


@dataclass
class Solution:
    agents: list[AgentRecord]
    """The last one gives the answer."""
    ttft_sec: float | None = None
    cache_prepare_sec: float | None = None
    rebuild_sec: float | None = None


@dataclass(frozen=True)
class Solver:
    engine: Engine
    config: MethodConfig
    prompts: Prompts
    settings: AgentSettings

    async def solve(self, question: Question) -> Solution:
        opening = self.opening(question)
        if self.config.method == "baseline":
            outcome = await self._run_agent(question, "Agent", SINGLE_AGENT_ROLE, self.engine.start(opening))
            return Solution([outcome.record])
        prompt_ids = self.kv_engine.chat.first_prompt(opening) if self.config.layout else []
        longest_output = min(self.settings.max_new_tokens, self.engine.context_length)
        span_tokens = len(prompt_ids) + self.config.num_workers * longest_output
        async with self.kv_engine.reserve(span_tokens) if self.config.layout else nullcontext():
            # Computed before the workers start, who then find it in the prefix cache.
            anchor = await self.anchor(prompt_ids)
            workers = await self._run_workers(question, opening)
            branches = [Branch(last_reply(w.record), w.record.final_answer, w.span) for w in workers]
            if all(worker.record.error for worker in workers):  # a synthesizer could only guess
                return Solution([worker.record for worker in workers])
            solution = await self.synthesize(question, opening, branches, anchor)
        if anchor:  # with no anchor, the first worker would have computed the shared prompt
            first = workers[0].record
            first.prefilled_tokens = (first.prefilled_tokens or 0) + anchor.prefilled_tokens
        solution.agents[:0] = [worker.record for worker in workers]
        return solution

    def opening(self, question: Question) -> list[Message]:
        plain = self.engine.plain
        return self.prompts.opening(question.tools.schemas, plain(question.text), list(map(plain, question.files)))

    async def anchor(self, prompt_ids: Sequence[int]) -> Span | None:
        if self.config.layout != "anchored":
            return None
        return await self.kv_engine.prefill(prompt_ids, SpanShape.between(0, len(prompt_ids)))

    async def synthesize(
        self, question: Question, opening: Sequence[Message], branches: Sequence[Branch], anchor: Span | None
    ) -> Solution:
        """Called the moment that the last worker is done, so TTFT includes all preparation."""
        workers_done = time.perf_counter()
        outcome = await self.run_synthesizer(question, self.input_builder.build(opening, branches, anchor))
        if outcome.first_token_at is None:
            return Solution([outcome.record])
        return Solution([outcome.record], outcome.first_token_at - workers_done, outcome.prepare_sec)

    async def run_synthesizer(self, question: Question, synthesizer_input: SynthesizerInput) -> Outcome:
        conversation = synthesizer_input.start(self.engine, self.config)
        outcome = await self._run_agent(question, "Synthesizer", SYNTHESIZER_ROLE, conversation)
        outcome.record.memory_tokens = synthesizer_input.memory.num_tokens if synthesizer_input.memory else 0
        return outcome

    @property
    def input_builder(self) -> InputBuilder:
        # Twice, so that the synthesizer can call a tool and still reply.
        reserve = 2 * reply_reserve(self.settings, self.engine.context_length)
        return InputBuilder(self.engine, self.prompts, self.config, reserve)

    @property
    def kv_engine(self) -> KVEngine:
        assert isinstance(self.engine, KVEngine)  # EnginePlan refuses parallel_kv on any other
        return self.engine

    async def _run_workers(self, question: Question, opening: Sequence[Message]) -> list[Outcome]:
        runs = [
            asyncio.create_task(
                self._run_agent(
                    question,
                    f"Worker {number}",
                    f"{WORKER_ROLE_PREFIX}{number}",
                    self.engine.start(opening, capture=self.config.layout is not None),
                )
            )
            for number in range(1, self.config.num_workers + 1)
        ]
        try:
            return await asyncio.gather(*runs)
        finally:
            for run in runs:
                run.cancel()

    async def _run_agent(self, question: Question, name: str, role: str, conversation: Conversation) -> Outcome:
        agent = Agent(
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
            began=question.began,
        )
        return await agent.run()
