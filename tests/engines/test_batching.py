"""The transformers engine computes each token once."""

import asyncio

import pytest
import torch

from parallel_synthesis.engines.factory import EnginePlan
from parallel_synthesis.engines.protocol import Sampling
from parallel_synthesis.errors import EngineDead, GenerationError
from parallel_synthesis.spec.engine import EngineSettings
from parallel_synthesis.transcript.messages import Message
from tests.support.models import load_reference, save_tiny
from tests.support.oracle import gap

SHORT = [Message(role="user", content="Hello")]
LONG = [Message(role="user", content="The tide turns at a different hour each day. " * 70)]


@pytest.fixture
async def engine(tiny_model):
    engine = await EnginePlan(EngineSettings(tiny_model, "transformers"), with_spans=True).open()
    yield engine
    await engine.close()


async def test_workers_share_one_prefill_and_one_batch_and_later_turns_add_only_new_tokens(engine):
    steps = []
    network = engine.backend._scheduler._network
    network.register_forward_pre_hook(lambda _, __, kw: steps.append(kw["input_ids"].shape[1]), with_kwargs=True)
    workers = [engine.start(LONG) for _ in range(3)]
    replies = await asyncio.gather(
        *(w.reply(Sampling(20, 1.0, seed=n, ignore_eos=True)) for n, w in enumerate(workers))
    )

    prompt = replies[0].prompt_tokens
    assert sum(reply.prefilled_tokens for reply in replies) == prompt + 2
    assert sum(steps) == prompt + 2 + 3 * 20
    assert len(steps) < 26

    workers[0].tell("Go on.")
    assert (await workers[0].reply(Sampling(2))).prefilled_tokens == len(engine.chat.next_turn("Go on."))


async def test_a_sliding_window_model_runs_the_text_methods(tmp_path):
    model = save_tiny(tmp_path, "mistral", sliding_window=16)
    engine = await EnginePlan(EngineSettings(model, "transformers", device="cpu"), with_spans=False).open()
    conversation = engine.start(LONG)
    reply = await conversation.reply(Sampling(5, ignore_eos=True))
    await engine.close()
    logits = load_reference(model)(torch.tensor([conversation.token_ids])).logits[0]
    assert logits[reply.prompt_tokens - 1 : -1].argmax(-1).tolist() == conversation.token_ids[reply.prompt_tokens :]


async def test_running_out_of_memory_fails_a_request_and_any_other_fault_the_engine(engine):
    faults = [RuntimeError("device lost"), None, torch.OutOfMemoryError()]

    def fail(*_):
        if fault := faults.pop():
            raise fault

    engine.backend._scheduler._network.register_forward_pre_hook(fail)
    with pytest.raises(GenerationError, match="Out of memory"):
        await engine.start(SHORT).reply(Sampling(0))
    await engine.start(SHORT).reply(Sampling(0))
    for _ in range(2):
        with pytest.raises(EngineDead, match="device lost"):
            await engine.start(SHORT).reply(Sampling(0))


async def test_a_reply_cut_short_is_followed_as_if_the_rest_had_never_been(engine, tiny_model):
    conversation = engine.start(SHORT)
    first = await conversation.reply(Sampling(30, 1.0, ignore_eos=True))
    conversation.cut_reply(first, 10)
    conversation.tell("Go on.")
    reply = await conversation.reply(Sampling(5, ignore_eos=True, logprobs=True))
    with torch.no_grad():
        expected = load_reference(tiny_model)(torch.tensor([conversation.token_ids])).logits[0].log_softmax(-1)
    assert first.output_tokens < 30
    assert gap(expected, conversation.token_ids, reply) < 1e-3


async def test_a_cache_that_outgrows_its_first_buffer_keeps_every_token(engine, tiny_model):
    conversation = engine.start(SHORT)
    reply = await conversation.reply(Sampling(280, ignore_eos=True, logprobs=True))
    with torch.no_grad():
        expected = load_reference(tiny_model)(torch.tensor([conversation.token_ids])).logits[0].log_softmax(-1)
    assert gap(expected, conversation.token_ids, reply) < 1e-3
