"""Vision-language models on the transformers engine. tests/simulated_gpu has them on vLLM."""

import pytest

from parallel_synthesis.engines.factory import EnginePlan
from parallel_synthesis.errors import UserError
from parallel_synthesis.spec.engine import EngineSettings
from tests.support.models import save_bytewise
from tests.support.oracle import TOLERANCE
from tests.support.wrappers import MOVABLE, check_wrapper


@pytest.mark.slow
@pytest.mark.parametrize("model_type", MOVABLE)
async def test_text_and_moved_caches_match_the_stock_model(model_type, tmp_path):
    settings = EngineSettings(save_bytewise(tmp_path, model_type), "transformers", dtype="float32")
    engine = await EnginePlan(settings, with_spans=True).open()
    try:
        await check_wrapper(engine, tmp_path, TOLERANCE, with_spans=True)
    finally:
        await engine.close()


def test_parallel_kv_refuses_a_recurrent_hybrid_with_the_reason(tmp_path):
    with pytest.raises(UserError, match=r"recurrent.*cannot be cut or put side by side.*text_mas"):
        _ = EnginePlan(EngineSettings(save_bytewise(tmp_path, "qwen3_5"), "transformers"), with_spans=True).model
