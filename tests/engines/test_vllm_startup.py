"""What is settled before vLLM starts, and right after."""

import logging
import os
from types import SimpleNamespace

import pytest
import torch

from parallel_synthesis.engines.settings import EngineSettings
from parallel_synthesis.engines.vllm import startup

ALLOCATOR = "PYTORCH_CUDA_ALLOC_CONF"
STEP_LIMIT = "VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS"
ROUNDING = "roundup_power2_divisions:[256:1,>:4]"


@pytest.fixture
def warned(monkeypatch, caplog):
    monkeypatch.setattr(startup, "logger", logging.getLogger())  # a command stops our own from propagating
    return caplog


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("expandable_segments:True", None),
        (f"{ROUNDING}, expandable_segments:True,max_split_size_mb:512", f"{ROUNDING},max_split_size_mb:512"),
        ("expandable_segments:False", "expandable_segments:False"),
        (None, None),
    ],
)
def test_only_expandable_segments_is_dropped_and_the_user_is_told(monkeypatch, warned, before, after):
    monkeypatch.setattr(os, "environ", {ALLOCATOR: before} if before else {})
    startup.drop_expandable_segments()
    assert os.environ.get(ALLOCATOR) == after
    assert (ALLOCATOR in warned.text) == (before != after)


@pytest.mark.parametrize(("given", "expected"), [({}, "0"), ({"VLLM_USE_FLASHINFER_SAMPLER": "1"}, "1")])
def test_the_sampler_that_needs_nvcc_is_off_unless_asked_for(monkeypatch, given, expected):
    monkeypatch.setattr(os, "environ", dict(given))
    startup.prepare_environment(SimpleNamespace(device=torch.device("cuda")), EngineSettings())
    assert os.environ["VLLM_USE_FLASHINFER_SAMPLER"] == expected


@pytest.mark.parametrize(
    ("device", "given", "expected"), [("cpu", {}, "86400"), ("cpu", {STEP_LIMIT: "60"}, "60"), ("cuda", {}, None)]
)
def test_a_long_prefill_on_a_cpu_is_not_taken_for_a_hang(monkeypatch, device, given, expected):
    monkeypatch.setattr(os, "environ", dict(given))
    startup.prepare_environment(SimpleNamespace(device=torch.device(device)), EngineSettings())
    assert os.environ.get(STEP_LIMIT) == expected


@pytest.mark.parametrize(("in_vllm", "expected"), [(30_000, 30_000), (40_960, 40_960), (131_072, 40_960)])
def test_the_context_is_the_shorter_one_and_a_loss_is_told(warned, in_vllm, expected):
    llm = SimpleNamespace(model_config=SimpleNamespace(max_model_len=in_vllm))
    assert startup.fitted_context(llm, SimpleNamespace(context_length=40_960)) == expected
    assert ("30000 tokens" in warned.text) == (expected < 40_960)
