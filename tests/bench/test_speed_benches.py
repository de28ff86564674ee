"""That each side of a benchmark does the work that it claims. Times are never asserted."""

import json

import pytest

from parallel_synthesis.bench.ttft import TtftOptions, TtftSettings, measure_ttft
from parallel_synthesis.bench.whole_run import WholeRunSettings, Workload, measure_run
from parallel_synthesis.engines.settings import EngineSettings
from parallel_synthesis.errors import UserError
from tests.support.commands import run, succeeded
from tests.support.models import tiny_config


async def test_text_prefills_the_workers_and_the_floor_prefills_what_caches_do(tiny_model, tiny_checkpoint):
    options = TtftOptions((2, 3), (100, 1200), ("anchored", "paper"), tiny_checkpoint, rounds=2)
    points = (await measure_ttft(TtftSettings(options, EngineSettings(tiny_model, "transformers")))).points
    assert {(point.workers, point.worker_tokens) for point in points} == {(2, 100), (3, 100), (2, 1200)}
    for point in points:
        from_workers = point.workers * point.worker_tokens
        assert from_workers < point.text_mas.prefilled_tokens < from_workers + 100
        assert point.worker_tokens < point.eager_text.prefilled_tokens < point.worker_tokens + 50
        assert point.floor.prefilled_tokens == point.parallel_kv.prefilled_tokens
        assert (point.parallel_kv.prefilled_tokens < 60) == (point.kv_layout == "anchored")


def test_a_shape_is_timed_with_no_download(tmp_path):
    tiny_config("qwen3").to_json_file(tmp_path / "shape.json", use_diff=False)
    flags = "--random_weights --model_name shape.json --engine transformers --worker_tokens 90 --plot curve.png --json"
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub")}
    printed = succeeded(run("parallel-synthesis", "bench", "ttft", *flags.split(), cwd=tmp_path, env=offline))
    result = json.loads(printed.splitlines()[-1])
    assert {"speedup", "over_floor"} <= result.keys()
    assert 270 < result["points"][0]["text_mas"]["prefilled_tokens"] < 370
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


async def test_a_size_beyond_the_context_is_refused(tiny_model):
    with pytest.raises(UserError, match="not for 3 x 5000"):
        await measure_ttft(TtftSettings(TtftOptions(worker_tokens=(5000,)), EngineSettings(tiny_model)))


async def test_a_run_prefills_each_token_once_and_the_baseline_every_turn(tiny_model):
    workload = Workload(questions=3, reply_tokens=4, result_tokens=50, tool_delay=0, rounds=1)
    result = await measure_run(WholeRunSettings(workload, EngineSettings(tiny_model, "transformers")))
    assert 3 * 3 * 2 * 50 < result.least_prefilled_tokens <= result.prefilled_tokens
    assert result.prefilled_tokens < 1.02 * result.least_prefilled_tokens
    assert result.baseline_prefilled_tokens > 3 * 3 * 3 * 400  # the prompt alone, in every turn


async def test_a_floor_that_lost_its_cache_is_refused(tiny_model):
    timing = TtftOptions(worker_tokens=(600,), rounds=1)
    with pytest.raises(UserError, match="Raise --kv_cache_tokens"):
        await measure_ttft(TtftSettings(timing, EngineSettings(tiny_model, "transformers", kv_cache_tokens=4000)))
