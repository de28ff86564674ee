"""Engines are slow to start, so each is shared by all the tests that use it."""

from dataclasses import dataclass

import pytest

from parallel_synthesis.engines.factory import EnginePlan
from parallel_synthesis.engines.settings import EngineSettings
from tests.support.models import SMALL, TINY, save_checkpoint, save_tiny
from tests.support.oracle import Oracle
from tests.support.templates import real_template


@dataclass
class Rig:
    engine: object
    checkpoint: object
    oracle: Oracle


RIGS = {
    "transformers": ("transformers", SMALL, {}),
    **{f"transformers-{name}": ("transformers", name, {}) for name in TINY},
    "transformers-small-pool": ("transformers", "qwen3", {"kv_cache_tokens": 1536}),
    "vllm": ("vllm", SMALL, {"kv_cache_tokens": 8192}),
    "vllm-two-ranks-small-pool": ("vllm", "qwen3", {"kv_cache_tokens": 1536, "tensor_parallel_size": 2}),
}


def marked(*names):
    return [pytest.param(name, marks=pytest.mark.vllm if "vllm" in name else ()) for name in names or RIGS]


@pytest.fixture(scope="session")
async def rigs(tmp_path_factory):
    opened = {}

    async def get(name):
        if name not in opened:
            engine, model, options = RIGS[name]
            folder = tmp_path_factory.mktemp(name)
            if model != SMALL:
                model = save_tiny(folder / model, TINY[model][0], real_template("qwen3"), **TINY[model][1])
            settings = EngineSettings(model, engine, dtype="float32", **options)
            plan = EnginePlan(settings, with_spans=True)
            checkpoint = plan.load_checkpoint(save_checkpoint(folder, model))
            opened[name] = Rig(await plan.open([checkpoint.lora]), checkpoint, Oracle(model, folder))
        return opened[name]

    yield get
    for rig in opened.values():
        await rig.engine.close()


@pytest.fixture
async def rig(request, rigs):
    return await rigs(request.param)
