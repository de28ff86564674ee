"""Our connector under the scheduler that a GPU uses: asynchronous, with two batches in flight."""

from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from vllm.distributed.kv_transfer import get_kv_transfer_group
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.engine.core import EngineCore
from vllm.v1.executor.uniproc_executor import UniProcExecutor

from parallel_synthesis.engines.vllm import connector
from parallel_synthesis.engines.vllm.connector import SpanConnector
from parallel_synthesis.engines.vllm.own_attention import OwnAttention
from parallel_synthesis.engines.vllm.sessions import SpanBlocks
from parallel_synthesis.engines.vllm.span_store import PausedBlocks, SpanStore
from parallel_synthesis.engines.vllm.startup import engine_arguments
from parallel_synthesis.kv.rotation import Rotary
from tests.vllm_api.tag_worker import BLOCK_SIZE, HEAD_SIZE, NUM_BLOCKS, TagWorker
from tests.vllm_api.traffic import PATIENCE, Traffic


@pytest.fixture
def core(model, settings):
    arguments = engine_arguments(model, settings, (), with_connector=True)
    arguments.max_num_batched_tokens = arguments.max_num_seqs = 64  # so that prefills are split
    core = EngineCore(arguments.create_engine_config(), UniProcExecutor, False)
    assert isinstance(core.scheduler, AsyncScheduler) and core.batch_queue_size == 2
    rank = get_kv_transfer_group()  # the tag model has no layers to probe or to run
    assert rank.open_host_store(OwnAttention(torch.nn.Linear(1, 1), [], core.vllm_config), 0)
    assert rank.open_store(Rotary(model.rope_frequencies, HEAD_SIZE)) is None
    return core


def drive(core, seed, num_questions=30):
    traffic = Traffic(core, seed)
    traffic.run(num_questions, at_once=6)
    planner, store = core.scheduler.connector, get_kv_transfer_group().store
    pool = core.scheduler.kv_cache_manager.block_pool
    left = {
        "blocks": pool.num_gpu_blocks - 1 - pool.get_num_free_blocks(),
        "requests": len(core.scheduler.requests),
        "spans": len(store),
        "host copies": len(get_kv_transfer_group().paused),
        "records": len(planner._requests) + len(planner._spans) + len(planner._sessions),
    }
    assert not any(left.values()), f"leak of {left}"
    return traffic.counts


def test_no_wrong_slot_leak_or_deadlock(core, monkeypatch):
    spill, spilled = SpanStore.spill, []
    monkeypatch.setattr(SpanStore, "spill", lambda store, span_id: spilled.append(spill(store, span_id)))
    counts = sum((drive(core, seed) for seed in range(10)), Counter())
    print(dict(counts))
    assert counts["requests"] > 600 and counts["overlapped steps"] > 1000
    assert min(counts["worker preemptions"], counts["synthesizer preemptions"], counts["aborts"], len(spilled)) > 10


def test_the_context_is_fitted_to_the_pool_and_can_be_filled(core, model):
    longest, traffic = core.vllm_config.model_config.max_model_len, Traffic(core, seed=0)
    assert longest == (NUM_BLOCKS - 1) * BLOCK_SIZE < model.context_length
    for name, length in (("holds a span", 100), ("full", longest - 61)):
        turn = traffic._send(name, traffic._tokens(length, length), name, keep=True)
        for _ in range(PATIENCE):
            traffic._step()
        assert turn.ended


@pytest.mark.parametrize("is_open", [True, False])
def test_a_waiting_conversation_keeps_its_blocks_while_finished_ones_lose_theirs(core, is_open):
    traffic, pool = Traffic(core, seed=0), core.scheduler.kv_cache_manager.block_pool

    def finish(name, session):
        turn = traffic._send(name, traffic._tokens(100, 100), session)
        hashes = list(core.scheduler.requests[name].block_hashes)
        while not turn.ended:
            traffic._step()
        return hashes

    oldest = finish("waits", "session" if is_open else "")
    for number in range(12):  # three times the pool
        finish(f"other{number}", "")
    assert [bool(pool.get_cached_block(block_hash, [0])) for block_hash in oldest] == [is_open] * 6


def load_only_once(plan_load):
    return lambda self, request, *rest: None if request.num_preemptions else plan_load(self, request, *rest)


def do_nothing(_):
    return lambda *_: None


def never_spill(_):
    return lambda *_: []


@pytest.mark.parametrize(
    ("owner", "method", "damage", "symptom"),
    [
        (SpanConnector, "update_state_after_alloc", load_only_once, "wrong slot"),
        (SpanBlocks, "pin", do_nothing, "wrong slot"),
        (SpanStore, "spill", do_nothing, "wrong slot"),
        (PausedBlocks, "load", do_nothing, "wrong slot"),
        (SpanBlocks, "make_room", never_spill, "deadlock"),
        (SpanConnector, "_free_host_copy", do_nothing, "leak"),
        (SpanStore, "free", do_nothing, "leak"),
    ],
)
def test_a_broken_connector_is_caught(core, monkeypatch, owner, method, damage, symptom):
    monkeypatch.setattr(owner, method, damage(getattr(owner, method)))
    with pytest.raises(AssertionError, match=symptom):
        for seed in range(5):
            drive(core, seed)


def test_the_time_of_a_load_leaves_out_the_forward_pass_before_it(core, monkeypatch):
    """On a made-up clock, which moves only when the host waits for what it has queued on the GPU."""
    gpu = SimpleNamespace(now=0, queued=0)

    def synchronize():
        gpu.now, gpu.queued = gpu.now + gpu.queued, 0

    def queueing(method, seconds):
        def queue(*args):
            gpu.queued += seconds
            return method(*args)

        return queue

    cuda = SimpleNamespace(is_initialized=lambda: True, current_stream=lambda: SimpleNamespace(synchronize=synchronize))
    monkeypatch.setattr(connector, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(connector, "time", SimpleNamespace(perf_counter=lambda: gpu.now))
    monkeypatch.setattr(TagWorker, "_forward", queueing(TagWorker._forward, 100))
    monkeypatch.setattr(SpanStore, "load", queueing(SpanStore.load, 1))
    traffic = Traffic(core, seed=0)
    traffic.run(5, at_once=5)
    assert 1 <= max(traffic.prepare_secs) <= 3  # a second for each worker's span
