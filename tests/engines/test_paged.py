"""The backends' cache layouts, on CPU tensors, written the way that vLLM's source writes it."""

import random
from types import SimpleNamespace

import pytest
import torch

from parallel_synthesis.engines.vllm.paged import PagedCache, PagedLayer, slots_of
from parallel_synthesis.engines.vllm.span_store import PausedBlocks, SpanStore
from parallel_synthesis.errors import CacheLost
from parallel_synthesis.kv.buffers import HostArena
from parallel_synthesis.kv.layout import SpanShape
from parallel_synthesis.kv.rotation import Rotary
from parallel_synthesis.kv.splice import plan_transforms

BLOCKS, HEADS, BLOCK_SIZE, HEAD_SIZE = 8, 2, 16, 8
STILL = Rotary(((0.0,) * 4,), HEAD_SIZE)


def flash_layer(token_major, dtype=torch.bfloat16, scrambled=False):
    """vLLM shows every physical order through the same logical shape."""
    if token_major:
        cache = torch.zeros(BLOCKS, BLOCK_SIZE, HEADS, 2 * HEAD_SIZE, dtype=dtype).transpose(1, 2)
    else:
        cache = torch.zeros(BLOCKS, HEADS, BLOCK_SIZE, 2 * HEAD_SIZE, dtype=dtype)

    def write(tokens, slots):
        keys, values = tokens.unbind(1)
        key_cache, value_cache = cache.transpose(1, 2).split(HEAD_SIZE, dim=-1)
        for token, slot in enumerate(slots.tolist()):
            key_cache[divmod(slot, BLOCK_SIZE)] = keys[token].flip(-1) if scrambled else keys[token]
            value_cache[divmod(slot, BLOCK_SIZE)] = values[token]

    return PagedLayer(cache, write)


def pool_of(layer, dtype=None):
    return PagedCache.find([layer], HEAD_SIZE, dtype or layer.cache.dtype)


def read(pool, slots):
    pool.reader(slots)(0, tokens := pool.empty(len(slots)))
    return tokens


@pytest.mark.parametrize("token_major", [True, False])
def test_the_start_up_check_finds_the_layout_and_leaves_no_trace(token_major):
    layer = flash_layer(token_major)
    assert pool_of(layer) and not layer.cache.any()


def cpu_layer():
    cache = torch.zeros(BLOCKS, HEADS, BLOCK_SIZE, 2 * HEAD_SIZE)

    def write(tokens, slots):
        keys, values = tokens.unbind(1)
        for token, slot in enumerate(slots.tolist()):
            block, offset = divmod(slot, BLOCK_SIZE)
            key_half, value_half = cache[block].view(HEADS, 2, -1).unbind(1)
            key_half.view(HEADS, HEAD_SIZE, BLOCK_SIZE)[:, :, offset] = keys[token]
            value_half.view(HEADS, BLOCK_SIZE, HEAD_SIZE)[:, offset] = values[token]

    return PagedLayer(cache, write)


@pytest.mark.parametrize("seed", range(20))
def test_the_cpu_layout_gives_back_any_runs_of_scattered_blocks(seed):
    chance, layer = random.Random(seed), cpu_layer()
    pool = pool_of(layer)
    edges = sorted(chance.sample(range(BLOCKS * BLOCK_SIZE + 1), 2 * chance.randint(1, 5)))
    runs = list(map(range, edges[::2], edges[1::2]))
    slots = slots_of(chance.sample(range(BLOCKS), BLOCKS), BLOCK_SIZE, runs)
    written = torch.randn(len(slots), 2, HEADS, HEAD_SIZE)
    layer.write(written, slots)
    assert torch.equal(read(pool, slots), written)


def test_an_unknown_layout_is_refused():
    assert pool_of(flash_layer(False, scrambled=True)) is None


@pytest.mark.parametrize(("name", "stored"), [("fp8", torch.float8_e4m3fn), ("fp8_e5m2", torch.float8_e5m2)])
@pytest.mark.parametrize("key_scale", [0.37, [0.37, 2.0]], ids=["a layer's scale", "a head's"])
def test_an_fp8_cache_is_read_through_its_scales(name, stored, key_scale):
    raw = flash_layer(True, torch.uint8)

    def update(layer, keys, values, cache, slots):
        scaled = keys / layer._k_scale.reshape(-1, 1), values / layer._v_scale
        raw.write(torch.stack(scaled, 1).to(stored).view(torch.uint8), slots)

    scales = {"_k_scale": torch.tensor(key_scale), "_v_scale": torch.tensor(0.011)}
    attention = SimpleNamespace(impl=SimpleNamespace(do_kv_cache_update=update), kv_cache_dtype=name, **scales)
    layer = PagedLayer.of(attention, raw.cache)
    pool = pool_of(layer, torch.bfloat16)
    written, slots = (1 + torch.rand(5, 2, HEADS, HEAD_SIZE)).bfloat16(), torch.arange(14, 19)
    layer.write(written, slots)
    assert torch.allclose(read(pool, slots), written, rtol=0.14)


@pytest.mark.parametrize("token_major", [True, False])
@pytest.mark.parametrize("parts", [1, 2], ids=["whole blocks", "blocks that the backend splits"])
def test_offloaded_blocks_come_back_exactly_in_other_places(token_major, parts):
    caches = [flash_layer(token_major).cache.normal_() for _ in range(2)]
    before = [cache.unflatten(0, (-1, parts)).clone() for cache in caches]
    store = PausedBlocks(caches, parts * BLOCK_SIZE, HostArena())
    store.save("session", [3, 0, 2])
    for cache in caches:
        cache.zero_()
    store.load("session", 1, [1, 3])
    for cache, old in zip(caches, before, strict=True):
        assert torch.equal(cache.unflatten(0, (-1, parts))[[1, 3]], old[[0, 2]]) and not cache[0].any()
    store.save("session", [])
    assert len(store) == 0


@pytest.mark.parametrize("token_major", [True, False])
@pytest.mark.parametrize("on_host", [(), ("start",), ("start", "rest")])
def test_a_span_moves_between_scattered_blocks(token_major, on_host):
    pool = pool_of(layer := flash_layer(token_major))
    store, written = SpanStore(pool, STILL, HostArena()), torch.randn(21, 2, HEADS, HEAD_SIZE).bfloat16()
    source, target = slots_of([5, 1, 6], BLOCK_SIZE, [range(13, 34)]), slots_of([7, 2], BLOCK_SIZE, [range(21)])
    layer.write(written, source)
    for name, slots in (("start", source[:8]), ("rest", source[8:])):
        store.keep(name, slots)
        if name in on_host:
            store.spill(name)
            layer.write(torch.zeros_like(written[: len(slots)]), slots)
    store.load(["start", "rest"], plan_transforms([SpanShape.between(13, 34)], 0, None, 1)[0], target)
    assert torch.equal(read(pool, target), written)


def test_what_the_host_has_no_room_for_is_lost_and_nothing_else():
    def full(*_):
        raise MemoryError

    pool, host = pool_of(layer := flash_layer(False)), SimpleNamespace(empty=full)
    store, paused = SpanStore(pool, STILL, host), PausedBlocks([layer.cache], BLOCK_SIZE, host)
    store.keep("span", slots := torch.arange(4))
    store.spill("span")
    paused.save("session", [1])
    with pytest.raises(CacheLost):
        store.load(["span"], plan_transforms([SpanShape.between(0, 4)], 0, None, 1)[0], slots)
    with pytest.raises(CacheLost):
        paused.load("session", 0, [1])
