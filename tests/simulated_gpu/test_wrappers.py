"""Today's open models, as the vision-language wrappers that the Hub has, on the official vLLM."""

import json

import pytest

from parallel_synthesis.engines.factory import EnginePlan
from parallel_synthesis.spec.engine import EngineSettings
from tests.support.models import WRAPPERS, save_bytewise
from tests.support.wrappers import MOVABLE, check_wrapper

pytestmark = pytest.mark.simulated

FURTHER_ARGUMENTS = {
    "gemma4": {"attention_backend": "TRITON_ATTN"},  # the simulator has no FlashAttention 4
    "qwen3_5": {"gdn_prefill_backend": "triton"},  # nor FlashInfer
    "llama4": {"block_size": 16},  # a chunk must be whole blocks, and these chunks are tiny
}


@pytest.mark.parametrize("model_type", WRAPPERS)
async def test_it_starts_and_matches_the_stock_model(model_type, tmp_path):
    arguments = {"enforce_eager": True} | FURTHER_ARGUMENTS.get(model_type, {})  # uncompiled, to save minutes
    settings = EngineSettings(
        save_bytewise(tmp_path, model_type), gpu_memory_utilization=0.1, engine_args=json.dumps(arguments)
    )
    engine = await EnginePlan(settings, with_spans=model_type in MOVABLE).open()
    tolerance = 0.12 if model_type == "gemma4" else 0.05  # its attention is not scaled, so rounding shows more
    try:
        await check_wrapper(engine, tmp_path, tolerance, with_spans=model_type in MOVABLE)
    finally:
        await engine.close()
