"""The same tokens through vLLM alone: no connector, agent loop, template or tool."""

import asyncio
import time
import uuid
from collections.abc import Sequence

from parallel_synthesis.engines.factory import EnginePlan
from parallel_synthesis.engines.vllm.startup import start_vllm
from parallel_synthesis.perf.workload import new_prompt_tokens, new_to_synthesizer
from parallel_synthesis.spec.team import AgentSettings
from parallel_synthesis.system.concurrency import for_each
from parallel_synthesis.team.method_config import MethodConfig
from parallel_synthesis.transcript.records import SYNTHESIZER_ROLE, AgentRecord


class BareVllm:
    def __init__(self, plan: EnginePlan, agent: AgentSettings, config: MethodConfig) -> None:
        self._llm = start_vllm(plan.model, plan.settings, (), with_connector=False)
        self._agent, self._config = agent, config
        self._top_k = plan.model.top_k

    async def repeat(self, questions: Sequence[Sequence[AgentRecord]], concurrency: int) -> float:
        """Seconds for the questions, each given as the agents that the product ran on it."""
        began = time.perf_counter()
        await for_each(questions, self._question, concurrency)
        return time.perf_counter() - began

    def close(self) -> None:
        self._llm.shutdown()

    async def _question(self, agents: Sequence[AgentRecord]) -> None:
        histories = await asyncio.gather(*(self._worker(each) for each in agents if each.role != SYNTHESIZER_ROLE))
        if (synthesizer := agents[-1]).role == SYNTHESIZER_ROLE:
            # vLLM alone cannot splice, so the new tokens follow as many cached tokens of a worker's history.
            prompt = synthesizer.token_ids[: synthesizer.turns[0].prompt_tokens]
            num_new = new_to_synthesizer(agents, self._config)
            num_cached = synthesizer.memory_tokens if self._config.is_side_by_side else len(prompt) - num_new
            await self._generate(max(histories, key=len)[:num_cached] + prompt[-num_new:])

    async def _worker(self, worker: AgentRecord) -> list[int]:
        history: list[int] = []
        for turn, added in zip(worker.turns, [worker.turns[0].prompt_tokens, *new_prompt_tokens(worker)], strict=True):
            history += worker.token_ids[turn.prompt_tokens - added : turn.prompt_tokens]
            history += await self._generate(history)
        return history

    async def _generate(self, token_ids: list[int]) -> list[int]:
        from vllm import SamplingParams
        from vllm.sampling_params import RequestOutputKind

        sampling = SamplingParams(
            max_tokens=self._agent.max_new_tokens,
            temperature=self._agent.temperature,
            top_p=self._agent.top_p,
            top_k=self._top_k,
            ignore_eos=True,
            detokenize=False,
            output_kind=RequestOutputKind.FINAL_ONLY,
        )
        outputs = self._llm.generate({"prompt_token_ids": list(token_ids)}, sampling, uuid.uuid4().hex)
        (output,) = [output async for output in outputs]
        return list(output.outputs[0].token_ids)
