"""Reading and writing vLLM's paged KV cache.

A layer's tensor is [blocks, KV heads, block size, 2 x head size]. Writing goes through the
attention backend itself; how a block is packed inside depends on the backend.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from parallel_synthesis.engines.vllm.engine_args import FP8_CACHES

Pair = tuple[torch.Tensor, torch.Tensor]
Gather = Callable[[torch.Tensor], Pair]
"""Takes a layer's cache, and gives keys and values."""
Reader = Callable[[torch.Tensor, int], Gather]
"""Takes slots and the block size. The places are worked out once, for all layers."""
Writer = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], None]


def is_latent(attention: Any) -> bool:
    return hasattr(attention, "kv_lora_rank")


def slots_of(block_ids: Sequence[int], block_size: int, runs: Sequence[range]) -> torch.Tensor:
    positions = torch.cat([torch.arange(run.start, run.stop) for run in runs])
    return torch.tensor(block_ids)[positions // block_size] * block_size + positions % block_size


def read_side_by_side(slots: torch.Tensor, block_size: int) -> Gather:
    """FlashAttention, FlashInfer and Triton: a token's key, then its value, along the last axis."""
    blocks, offsets = slots // block_size, slots % block_size

    def gather(cache: torch.Tensor) -> Pair:
        keys, values = cache[blocks, :, offsets].chunk(2, dim=-1)
        return keys, values

    return gather


def read_latent(slots: torch.Tensor, block_size: int) -> Gather:
    """MLA: one row a token. Its second half, which ends with the RoPE part, counts as the key."""
    gather = read_side_by_side(slots, block_size)
    return lambda cache: gather(cache)[::-1]


def read_transposed_keys(slots: torch.Tensor, block_size: int) -> Gather:
    """The CPU backend: a block's keys as [head size, block size], then its values as [block size, head size]."""
    # Copying whole blocks and then whole tokens is faster than picking out each number where it lies.
    blocks, block_of_token = (slots // block_size).unique_consecutive(return_inverse=True)
    tokens = block_of_token * block_size + slots % block_size

    def gather(cache: torch.Tensor) -> Pair:
        halves = cache.view(*cache.shape[:2], 2, -1)
        keys = halves[:, :, 0].index_select(0, blocks).view(len(blocks), -1, block_size).mT
        values = halves[:, :, 1].index_select(0, blocks).unflatten(-1, (block_size, -1)).transpose(1, 2)
        shape = len(blocks) * block_size, cache.shape[1], -1
        return keys.reshape(shape).index_select(0, tokens), values.reshape(shape).index_select(0, tokens)

    return gather


@dataclass(frozen=True)
class Fp8:
    """How a quantised cache holds its numbers: divided by the layer's scale, or each head's, and rounded."""

    format: torch.dtype
    scales: Pair

    def restore(self, stored: torch.Tensor, side: int, dtype: torch.dtype) -> torch.Tensor:
        return (stored.view(self.format).float() * self.scales[side].reshape(-1, 1)).to(dtype)


@dataclass(frozen=True)
class PagedLayer:
    cache: torch.Tensor
    write: Writer
    """Takes keys, values (both [tokens, KV heads, head size]) and slots. It quantises them if need be."""
    dtype: torch.dtype
    """The model's, in which keys and values are written and read."""
    fp8: Fp8 | None = None

    @classmethod
    def of(cls, attention: Any, cache: torch.Tensor, dtype: torch.dtype) -> "PagedLayer":
        def write(keys: torch.Tensor, values: torch.Tensor, slots: torch.Tensor) -> None:
            attention.impl.do_kv_cache_update(attention, keys, values, cache, slots)

        def write_latent(keys: torch.Tensor, values: torch.Tensor, slots: torch.Tensor) -> None:
            latent, rope = torch.cat([values, keys], -1).tensor_split([attention.kv_lora_rank], -1)
            attention.impl.do_kv_cache_update(latent[:, 0], rope, cache, slots, kind, attention._k_scale)

        kind, blocks = attention.kv_cache_dtype, cache[:, None] if cache.ndim == 3 else cache
        writer = write_latent if is_latent(attention) else write
        if kind not in FP8_CACHES:
            return cls(blocks, writer, dtype)
        stored = torch.float8_e5m2 if kind == "fp8_e5m2" else torch.float8_e4m3fn
        scales = attention._k_scale, attention._k_scale if is_latent(attention) else attention._v_scale
        return cls(blocks.view(torch.uint8), writer, dtype, Fp8(stored, scales))

    def read(self, gather: Gather) -> Pair:
        keys, values = gather(self.cache)
        if self.fp8:
            return self.fp8.restore(keys, 0, self.dtype), self.fp8.restore(values, 1, self.dtype)
        return keys, values

    def find_reader(self, head_size: int) -> Reader | None:
        """Write a known pattern, and return the reader that gets it back. Only for an empty cache."""
        cache = self.cache
        if cache.ndim != 4 or cache.shape[3] != 2 * head_size:
            return None
        num_blocks, heads, block_size, _ = cache.shape
        slots = torch.arange((num_blocks - 2) * block_size + 3, num_blocks * block_size, device=cache.device)
        # Small whole numbers, which every format holds exactly.
        pattern = torch.randint(-8, 9, (2, len(slots), heads, head_size), generator=torch.Generator().manual_seed(0))
        scales = self.fp8.scales if self.fp8 else torch.ones(2, device=cache.device)
        keys, values = (
            (part.to(cache.device) * scale.reshape(-1, 1)).to(self.dtype)
            for part, scale in zip(pattern, scales, strict=True)
        )
        self.write(keys, values, slots)
        try:
            for reader in (read_side_by_side, read_latent, read_transposed_keys):
                if reader is read_transposed_keys and not cache[0].is_contiguous():
                    continue
                found_keys, found_values = self.read(reader(slots, block_size))
                if torch.equal(found_keys, keys) and torch.equal(found_values, values):
                    return reader
            return None
        finally:
            cache[-2:] = 0
