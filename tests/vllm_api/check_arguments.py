"""The arguments that we give vLLM for a GPU, as its own front end reads them."""

import os
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from vllm.usage.usage_lib import UsageContext
from vllm.v1.worker.gpu.lora_utils import get_lora_capture_cases

from parallel_synthesis.engines.vllm.startup import engine_arguments, start_vllm
from parallel_synthesis.errors import UserError
from parallel_synthesis.kv.checkpoint import Checkpoint
from tests.support.models import save_checkpoint


@pytest.fixture(scope="module")
def lora(settings, tmp_path_factory):
    return Checkpoint.load(save_checkpoint(tmp_path_factory.mktemp("checkpoint"), settings.model_name)).lora


@pytest.mark.parametrize("flag", ["max_model_len", "kv_cache_tokens"])
def test_a_length_that_the_user_gave_is_not_fitted(model, settings, flag):
    arguments = engine_arguments(replace(model, context_length=300), replace(settings, **{flag: 300}), (), True)
    assert arguments.create_engine_config().model_config.original_max_model_len == 300


def test_the_arguments_for_a_cpu_and_for_two_ranks_exist(model, settings, lora):
    on_cpu = replace(model, device=torch.device("cpu"))
    arguments = engine_arguments(on_cpu, replace(settings, tensor_parallel_size=2), [lora], True)
    assert (arguments.distributed_executor_backend, arguments.enable_chunked_prefill) == ("mp", False)


def test_steps_of_workers_alone_have_graphs_with_no_adapter_in_them(model, settings, lora):
    config = engine_arguments(model, settings, [lora], True).create_engine_config(UsageContext.OPENAI_API_SERVER)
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
