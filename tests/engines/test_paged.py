"""The backends' cache layouts, on CPU tensors, written the way that vLLM's source writes it."""

import random

import pytest
import torch

from parallel_synthesis.engines.vllm.paged import PagedLayer, read_side_by_side, read_transposed_keys, slots_of
from parallel_synthesis.engines.vllm.span_store import SpanStore
from parallel_synthesis.kv.layout import SpanShape
from parallel_synthesis.kv.rotation import Rotary
from parallel_synthesis.kv.splice import plan_transforms

BLOCKS, HEADS, BLOCK_SIZE, HEAD_SIZE = 8, 2, 16, 8


def flash_layer(token_major, dtype=torch.bfloat16, swapped=False):
    """vLLM shows every physical order through the same logical shape."""
    if token_major:
        cache = torch.zeros(BLOCKS, BLOCK_SIZE, HEADS, 2 * HEAD_SIZE, dtype=dtype).transpose(1, 2)
    else:
        cache = torch.zeros(BLOCKS, HEADS, BLOCK_SIZE, 2 * HEAD_SIZE, dtype=dtype)

    def write(keys, values, slots):
        key_cache, value_cache = cache.transpose(1, 2).split(HEAD_SIZE, dim=-1)[:: -1 if swapped else 1]
        for token, slot in enumerate(slots.tolist()):
            key_cache[divmod(slot, BLOCK_SIZE)] = keys[token]
            value_cache[divmod(slot, BLOCK_SIZE)] = values[token]

    return PagedLayer(cache, write)


@pytest.mark.parametrize("token_major", [True, False])
def test_the_start_up_check_finds_the_layout_and_leaves_no_trace(token_major):
    layer = flash_layer(token_major)
    assert layer.find_reader(HEAD_SIZE) is read_side_by_side
    assert not layer.cache.any()


def cpu_layer():
    cache = torch.zeros(BLOCKS, HEADS, BLOCK_SIZE, 2 * HEAD_SIZE)

    def write(keys, values, slots):
        for token, slot in enumerate(slots.tolist()):
            block, offset = divmod(slot, BLOCK_SIZE)
            key_half, value_half = cache[block].view(HEADS, 2, -1).unbind(1)
            key_half.view(HEADS, HEAD_SIZE, BLOCK_SIZE)[:, :, offset] = keys[token]
            value_half.view(HEADS, BLOCK_SIZE, HEAD_SIZE)[:, offset] = values[token]

    return PagedLayer(cache, write)


@pytest.mark.parametrize("seed", range(20))
def test_the_cpu_layout_gives_back_any_runs_of_scattered_blocks(seed):
    chance, layer = random.Random(seed), cpu_layer()
    assert layer.find_reader(HEAD_SIZE) is read_transposed_keys
    edges = sorted(chance.sample(range(BLOCKS * BLOCK_SIZE + 1), 2 * chance.randint(1, 5)))
    runs = list(map(range, edges[::2], edges[1::2]))
    slots = slots_of(chance.sample(range(BLOCKS), BLOCKS), BLOCK_SIZE, runs)
    written = torch.randn(2, len(slots), HEADS, HEAD_SIZE)
    layer.write(*written, slots)
    assert torch.equal(torch.stack(read_transposed_keys(layer.cache, slots)), written)


def test_an_unknown_or_quantised_layout_is_refused():
    assert flash_layer(False, swapped=True).find_reader(HEAD_SIZE) is None
    assert flash_layer(False, dtype=torch.uint8).find_reader(HEAD_SIZE) is None


@pytest.mark.parametrize("token_major", [True, False])
def test_a_span_moves_between_scattered_blocks(token_major):
    layer = flash_layer(token_major)
    store = SpanStore([layer], read_side_by_side, Rotary((0.0,) * 4, HEAD_SIZE, (True,)), device_budget=0)
    keys, values = torch.randn(2, 21, HEADS, HEAD_SIZE).bfloat16()
    source, target = (
        slots_of([5, 1, 6], BLOCK_SIZE, [range(13, 34)]),
        slots_of([7, 2], BLOCK_SIZE, [range(21)]),
    )
    layer.write(keys, values, source)
    store.save("span", source)
    layer.cache.zero_()
    store.load("span", plan_transforms([SpanShape.between(13, 34)], 0, None, 1)[0], target)
    assert torch.equal(torch.stack(read_side_by_side(layer.cache, target)), torch.stack([keys, values]))


def test_a_span_freed_before_its_copy_is_never_kept():
    store = SpanStore([flash_layer(False)], read_side_by_side, Rotary((0.0,) * 4, HEAD_SIZE, (True,)), 0)
    store.free("span")
    store.save("span", torch.arange(4))
    assert len(store) == 0
