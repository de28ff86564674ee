"""More prefill at once than an engine takes in one step."""

import asyncio

import pytest

from parallel_synthesis.engines.protocol import Sampling
from parallel_synthesis.transcript.messages import Message
from tests.engines.conftest import marked


@pytest.mark.parametrize("rig", marked("transformers-small-pool", "vllm"), indirect=True)
async def test_seeded_requests_survive_it(rig):
    prompts = [[Message(role="user", content=f"Ferry {n} is late. " * 110)] for n in range(8)]
    conversations = [rig.engine.start(prompt) for prompt in prompts]
    replies = await asyncio.gather(*(c.reply(Sampling(2, 1.0, seed=7, ignore_eos=True)) for c in conversations))
    for conversation in conversations:
        conversation.close()
    assert sum(reply.prefilled_tokens for reply in replies) > 5000
    assert [reply.output_tokens for reply in replies] == [2] * 8
