"""One timing of a workload's questions, through the product's own solver."""

from __future__ import annotations

import time
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import count
from statistics import fmean, median
from typing import TYPE_CHECKING

from parallel_synthesis.engines.clock import Clock
from parallel_synthesis.errors import UserError
from parallel_synthesis.perf.filler import filler
from parallel_synthesis.perf.run_options import Sizes
from parallel_synthesis.perf.workload import SlowSearch, bench_toolbox
from parallel_synthesis.spec.team import AgentSettings
from parallel_synthesis.system.concurrency import for_each
from parallel_synthesis.team.method_config import MethodConfig
from parallel_synthesis.team.methods import METHODS
from parallel_synthesis.team.prompts import Prompts
from parallel_synthesis.team.solver import Question, Solver
from parallel_synthesis.transcript.records import AgentRecord
from parallel_synthesis.transcript.task_log import TaskLog

if TYPE_CHECKING:
    from parallel_synthesis.engines.local import LocalEngine

_QUESTION_TOKENS = 40
_serial = count()


@dataclass(frozen=True)
class Lap:
    seconds: float
    logs: list[TaskLog]

    @property
    def questions(self) -> list[list[AgentRecord]]:
        return [log.records for log in self.logs]

    @property
    def prefilled_tokens(self) -> int:
        return sum(agent.prefilled_tokens or 0 for agents in self.questions for agent in agents)

    @property
    def ttft_sec(self) -> float | None:
        times = [first.ttft_sec for log in self.logs if (first := log.first_token) and first.ttft_sec]
        return median(times) if times else None

    @property
    def worker_turn_sec(self) -> float:
        workers = [agent for agents in self.questions for agent in agents if agent.kind != "synthesizer"]
        return fmean(turn.seconds for worker in workers for turn in worker.turns)


@dataclass(frozen=True)
class Track:
    """One way to run the workload."""

    engine: LocalEngine
    prompts: Prompts
    config: MethodConfig
    sizes: Sizes
    concurrency: int
    admits_by_memory: bool = True
    is_one_at_a_time: bool = False
    laps: list[Lap] = field(default_factory=list, init=False)

    @property
    def agent(self) -> AgentSettings:
        return AgentSettings(max_tool_steps=2 * self.sizes.turns + 3, max_new_tokens=self.sizes.reply_tokens)

    def sized(self, questions: int | None = None, tool_delay: float | None = None) -> Track:
        delay = self.sizes.tool_delay if tool_delay is None else tool_delay
        return replace(self, sizes=replace(self.sizes, questions=questions or self.sizes.questions, tool_delay=delay))

    async def run(self) -> Lap:
        """Admission begins each lap knowing nothing, as in a new run."""
        from parallel_synthesis.perf.scripted_turns import OneAtATime, ScriptedEngine

        model, backend, sizes = self.engine.model, self.engine.backend, self.sizes
        search = SlowSearch(model.chat, sizes.result_tokens, sizes.delay_of)
        if self.is_one_at_a_time:
            backend = OneAtATime(backend, model.config.vocab_size)
            search.turn = backend.lock
        shared = ScriptedEngine(model, backend, self.engine.host_tokens)
        toolbox, logs = bench_toolbox(search), []

        async def solve(number: int) -> None:
            async with shared.admit(Clock()) if self.admits_by_memory else nullcontext(shared) as engine:
                assert isinstance(engine, ScriptedEngine)
                turns = (sizes.turns_of(number, worker) for worker in count())
                solver = Solver(engine.for_question(number, turns), self.config, self.prompts, self.agent)
                with toolbox.for_task() as tools:
                    text = filler(model.chat, _QUESTION_TOKENS, ("question", next(_serial)))
                    await METHODS[self.config.method](solver, question := Question(str(number), text, [], tools))
                    logs.append(question.log)

        began = time.perf_counter()
        await for_each(range(sizes.questions), solve, self.concurrency)
        self.laps.append(lap := Lap(time.perf_counter() - began, logs))
        for agent in (agent for agents in lap.questions for agent in agents):
            if agent.ending != "answered" or agent.set_aside:
                raise UserError(f"The workload did not run as set: {agent.error or 'it does not fit the context.'}")
        return lap
