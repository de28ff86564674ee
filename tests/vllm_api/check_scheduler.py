"""Our connector under the scheduler that a GPU uses: asynchronous, with two batches in flight."""

from collections import Counter
from types import SimpleNamespace

import pytest
from vllm.distributed.kv_transfer import get_kv_transfer_group
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.engine.core import EngineCore
from vllm.v1.executor.uniproc_executor import UniProcExecutor

from parallel_synthesis.engines.vllm import connector
from parallel_synthesis.engines.vllm.connector import SpanConnector
from parallel_synthesis.engines.vllm.host_store import HostStore
from parallel_synthesis.engines.vllm.span_store import SpanStore
from parallel_synthesis.engines.vllm.startup import engine_arguments
from parallel_synthesis.kv.rotation import Rotary
from tests.vllm_api.tag_worker import HEAD_SIZE, TagWorker
from tests.vllm_api.traffic import Traffic


@pytest.fixture
def core(model, settings):
    arguments = engine_arguments(model, settings, (), with_connector=True)
    arguments.max_num_batched_tokens = arguments.max_num_seqs = 64  # so that prefills are split
    core = EngineCore(arguments.create_engine_config(), UniProcExecutor, False)
    assert isinstance(core.scheduler, AsyncScheduler) and core.batch_queue_size == 2
    assert get_kv_transfer_group().open_store(Rotary(model.rope_frequencies, HEAD_SIZE)) is None  # no model to probe
    assert core.collective_rpc("open_host_store") == [True]
    return core


def drive(core, seed, num_questions=30):
    traffic = Traffic(core, seed)
    traffic.run(num_questions, at_once=6)
    planner, store = core.scheduler.connector, get_kv_transfer_group().store
    pool = core.scheduler.kv_cache_manager.block_pool
    left = {
        "blocks": pool.num_gpu_blocks - 1 - pool.get_num_free_blocks(),
        "requests": len(core.scheduler.requests),
        "spans": len(store) + len(store._freed_early),
        "host copies": len(get_kv_transfer_group().host_store),
        "records": len(planner._requests) + len(planner._held) + len(planner._sessions),
    }
    assert not any(left.values()), f"leak of {left}"
    return traffic.counts


def test_no_wrong_slot_leak_or_deadlock(core):
    counts = sum((drive(core, seed) for seed in range(10)), Counter())
    print(dict(counts))
    assert counts["requests"] > 600 and counts["overlapped steps"] > 1000
    assert min(counts["worker preemptions"], counts["synthesizer preemptions"], counts["aborts"]) > 10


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


def load_before_saving(copy):
    def broken(self, *args, **options):
        copies = self._get_connector_metadata()
        saves, copies.saves = copies.saves, []
        copy(self, *args, **options)
        copies.saves, copies.loads = saves, []
        copy(self, *args, **options)

    return broken


def free_before_saving(finish):
    def broken(self, *args):
        _, receipt = finish(self, *args)
        self._held.clear()
        return False, receipt

    return broken


def report_nothing(_):
    return lambda *_: (set(), None)


def do_nothing(_):
    return lambda *_: None


def forget_early_frees(_):
    return lambda self, span_id: self._spans.pop(span_id, None)


@pytest.mark.parametrize(
    ("faults", "symptom"),
    [
        ([(SpanConnector, "update_state_after_alloc", load_only_once)], "wrong slot"),
        (
            [(SpanConnector, "request_finished", free_before_saving), (SpanConnector, "get_finished", report_nothing)],
            "wrong slot",
        ),
        ([(SpanConnector, "start_load_kv", load_before_saving)], "ended early"),
        ([(SpanConnector, "get_finished", report_nothing)], "deadlock"),
        ([(HostStore, "load", do_nothing)], "wrong slot"),
        ([(SpanConnector, "_free_host_copy", do_nothing)], "leak"),
        ([(SpanStore, "free", forget_early_frees)], "leak"),
    ],
)
def test_a_broken_connector_is_caught(core, monkeypatch, faults, symptom):
    for owner, method, damage in faults:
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
