"""An FP8 cache rounds every key and value, so spans are held to the error that plain text has in the same cache."""

import asyncio

import pytest
import torch

from parallel_synthesis.engines.protocol import Memory, Sampling
from parallel_synthesis.kv.layout import SpanShape
from tests.engines.conftest import marked
from tests.engines.test_oracle import INSTRUCTION, OPENING, anchor_of
from tests.support.oracle import ON_GPU

pytestmark = [
    pytest.mark.parametrize("rig", marked("vllm-fp8"), indirect=True),
    pytest.mark.skipif(not (ON_GPU or torch.cpu._is_avx512_supported()), reason="vLLM's FP8 cache needs AVX-512"),
]
REPORTS = [
    "The morning ferry sails to Tessel at nine, with cars and cattle on its lower deck, and is back by noon.",
    "The night ferry goes to Quarnby. It carries the mail, and only in summer does it take any passengers.",
    "On Sundays no ferry leaves the harbour at all, but a fisherman will row visitors over to the lighthouse.",
]


async def sample(engine, messages, **options):
    """Drawn, not greedy, so that the tokens are ones on which an error shows."""
    conversations = [engine.start(messages, **options) for _ in range(4)]
    samplings = [Sampling(24, 1.0, seed=seed, ignore_eos=True, logprobs=True) for seed in range(4)]
    replies = await asyncio.gather(*(each.reply(how) for each, how in zip(conversations, samplings, strict=True)))
    for conversation in conversations:
        conversation.close()
    return [(conversation.token_ids, reply) for conversation, reply in zip(conversations, replies, strict=True)]


def mean_error(samples, expected):
    errors = []
    for token_ids, reply in samples:
        rows = expected(token_ids)[reply.prompt_tokens - 1 : -1]
        errors += (rows[range(len(rows)), token_ids[reply.prompt_tokens :]] - torch.tensor(reply.logprobs)).tolist()
    return torch.tensor(errors).abs().mean().item()


async def test_moved_spans_are_about_as_close_to_the_oracle_as_text_is(rig):
    engine, oracle = rig.engine, rig.oracle
    anchor, shared = await anchor_of(engine)
    workers = [shared + engine.chat.encode(report) for report in REPORTS]
    spans = [await engine.prefill(ids, SpanShape.between(len(shared), len(ids))) for ids in workers]
    definitions = [(ids, list(range(len(shared), len(ids))), len(shared)) for ids in workers]
    memory = Memory(spans, anchor, rig.checkpoint.mapper)
    moved = await sample(engine, [INSTRUCTION], memory=memory, lora=rig.checkpoint.lora)
    as_text = [OPENING[0], INSTRUCTION.model_copy(update={"content": " ".join([*REPORTS, INSTRUCTION.content])})]

    of_text = mean_error(await sample(engine, as_text), oracle.plain_logprobs)
    of_spans = mean_error(moved, lambda token_ids: oracle.logprobs(definitions, token_ids, shared))
    with_one_lost = mean_error(moved, lambda token_ids: oracle.logprobs(definitions[1:], token_ids, shared))
    print(f"mean error in log-probability: text {of_text:.3f}, spans {of_spans:.3f}, one span lost {with_one_lost:.3f}")
    assert of_text > 1e-3  # so the cache is really quantised
    assert of_spans < 2 * of_text < with_one_lost
    assert 2048 <= engine.backend.pool.tokens < 2048 * 1.1
