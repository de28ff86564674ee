"""Our backend on vLLM's own front end and engine process, which meets every argument and attribute that we use."""

import gc
import os
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from vllm.v1.worker.gpu.lora_utils import get_lora_capture_cases

from parallel_synthesis.engines.backend import Piece, TokenRequest, Usage
from parallel_synthesis.engines.protocol import Sampling
from parallel_synthesis.engines.vllm import connector
from parallel_synthesis.engines.vllm.backend import RemoteSpan, VllmBackend
from parallel_synthesis.engines.vllm.startup import engine_arguments, start_vllm
from parallel_synthesis.errors import GenerationError, UserError
from parallel_synthesis.kv.checkpoint import Checkpoint
from parallel_synthesis.kv.layout import SpanShape
from parallel_synthesis.kv.rotation import Rotary
from parallel_synthesis.kv.splice import plan_transforms
from tests.support.models import save_checkpoint
from tests.vllm_api import tags
from tests.vllm_api.tag_worker import BLOCK_SIZE, HEAD_SIZE, LOGPROB, NUM_BLOCKS

ALLOCATOR = "PYTORCH_CUDA_ALLOC_CONF"
PROMPT = list(range(3, 40))
SAMPLING = Sampling(20, temperature=0.6, top_p=0.9, seed=1, ignore_eos=True, logprobs=True)


@pytest.fixture(scope="module")
def lora(settings, tmp_path_factory):
    return Checkpoint.load(save_checkpoint(tmp_path_factory.mktemp("checkpoint"), settings.model_name)).lora


@pytest.fixture(scope="module")
async def backend(model, settings, lora):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(ALLOCATOR, "expandable_segments:True")  # with which vLLM itself would not start
        # The tag model has no layers to probe. The engine's process is a fork of this one.
        patch.setattr(connector, "_network_of", lambda rank: None)
        patch.setattr(connector, "probe", lambda network, frequencies, *_: Rotary(frequencies, HEAD_SIZE))
        backend = await VllmBackend.open(model, settings, [lora], with_spans=True)
    yield backend
    await backend.close()


def pieces(handle):
    (transform,) = plan_transforms([SpanShape.between(len(PROMPT), len(PROMPT) + 20)], 0, None, 1)
    return [Piece(handle, transform)]


async def test_a_span_goes_from_a_worker_to_a_synthesizer_and_is_freed(backend, lora):
    keep = (range(len(PROMPT), len(PROMPT) + 20),)
    worker = await backend.generate(TokenRequest("worker", PROMPT, SAMPLING, keep=keep))
    expected, held = tags.generate([], PROMPT, 21, ignore_eos=True)
    assert (worker.sampled_ids, worker.prefilled_tokens, worker.logprobs) == (expected, len(PROMPT), [LOGPROB] * 21)

    reply = await backend.generate(TokenRequest("synthesizer", [5, 6], SAMPLING, pieces(worker.handle), (), lora, True))
    assert reply.sampled_ids == tags.generate(held[len(PROMPT) :], [5, 6], 21, ignore_eos=True)[0]
    assert reply.prefilled_tokens == 2 and reply.prepare_sec > 0
    assert (await backend.usage()).spans == 1
    del worker
    gc.collect()
    assert await backend.usage() == Usage(cache_tokens=0, spans=0)


async def test_a_lost_span_fails_its_request_only(backend):
    with pytest.raises(GenerationError, match="error"):
        await backend.generate(TokenRequest("lost", [5], SAMPLING, pieces(RemoteSpan())))
    result = await backend.generate(TokenRequest("next", PROMPT, Sampling(200)))
    assert result.sampled_ids == tags.generate([], PROMPT, 201)[0] and result.sampled_ids[-1] == tags.EOS


async def test_the_context_is_fitted_to_the_pool_and_can_be_filled(backend, model):
    assert backend.context_length == (NUM_BLOCKS - 1) * BLOCK_SIZE < model.context_length
    prompt = [7] * (backend.context_length - SAMPLING.max_new_tokens - 1)
    result = await backend.generate(TokenRequest("full", prompt, SAMPLING, keep=(range(len(prompt), 9999),)))
    assert result.sampled_ids == tags.generate([], prompt, 21, ignore_eos=True)[0]


@pytest.mark.parametrize("flag", ["max_model_len", "kv_cache_tokens"])
def test_a_length_that_the_user_gave_is_not_fitted(model, settings, flag):
    arguments = engine_arguments(replace(model, context_length=300), replace(settings, **{flag: 300}), (), True)
    assert arguments.create_engine_config().model_config.original_max_model_len == 300


def test_the_arguments_for_a_cpu_and_for_two_ranks_exist(model, settings, lora):
    on_cpu = replace(model, device=torch.device("cpu"))
    arguments = engine_arguments(on_cpu, replace(settings, tensor_parallel_size=2), [lora], True)
    assert (arguments.distributed_executor_backend, arguments.enable_chunked_prefill) == ("mp", False)


def test_batches_are_as_large_as_those_of_the_server(backend):
    assert backend._llm.vllm_config.scheduler_config.max_num_seqs == 256  # a small card's; an engine alone gets 128


def test_steps_of_workers_alone_have_graphs_with_no_adapter_in_them(backend):
    config = backend._llm.vllm_config
    assert get_lora_capture_cases(config.lora_config, config.compilation_config)[0] == 0
    assert config.compilation_config.cudagraph_specialize_lora


def test_engine_args_win_over_ours_and_a_mistyped_one_is_named(model, settings):
    given = replace(settings, engine_args='{"gpu-memory-utilization": 0.5, "max_num_seqs": 7}')
    arguments = engine_arguments(model, given, (), True)
    assert (arguments.gpu_memory_utilization, arguments.max_num_seqs) == (0.5, 7)
    with pytest.raises(UserError, match="Did you mean max_num_seqs"):
        engine_arguments(model, replace(settings, engine_args='{"max_num_seq": 7}'), (), True)


def test_a_device_that_vllm_would_not_use_is_refused(model, settings, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    with pytest.raises(UserError, match="cannot run on the device 'cpu'"):
        start_vllm(replace(model, device=torch.device("cpu")), settings, (), with_connector=False)


def test_a_longrope_model_keeps_its_long_context(model, settings):
    config = SimpleNamespace(rope_parameters={"rope_type": "longrope"})
    assert engine_arguments(replace(model, config=config), settings, (), False).max_model_len == model.context_length
