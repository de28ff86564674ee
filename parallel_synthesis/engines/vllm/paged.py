"""Reading and writing vLLM's paged KV cache.

A layer's tensor is [blocks, KV heads, block size, 2 x head size]. Writing goes through the
attention backend itself; how a block is packed inside depends on the backend.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from parallel_synthesis.engines.vllm.engine_args import FP8_CACHES
from parallel_synthesis.kv import buffers

Tokens = torch.Tensor
"""Of one layer: [tokens, key or value, KV heads, head size]."""
Packing = Callable[[torch.Tensor], Sequence[torch.Tensor]]
"""Views a layer's cache as [blocks, block size, key or value, KV heads, head size], whole or as keys and values."""


def is_latent(attention: Any) -> bool:
    return hasattr(attention, "kv_lora_rank")


def slots_of(block_ids: Sequence[int], block_size: int, runs: Sequence[range]) -> torch.Tensor:
    positions = torch.cat([torch.arange(run.start, run.stop) for run in runs])
    return torch.tensor(block_ids)[positions // block_size] * block_size + positions % block_size


def side_by_side(cache: torch.Tensor) -> Sequence[torch.Tensor]:
    """FlashAttention, FlashInfer and Triton: a token's key, then its value, along the last axis."""
    return [cache.unflatten(3, (2, -1)).permute(0, 2, 3, 1, 4)]


def latent_rows(cache: torch.Tensor) -> Sequence[torch.Tensor]:
    """MLA: one row a token. Its second half, which ends with the RoPE part, counts as the key."""
    return side_by_side(cache)[0].chunk(2, 2)[::-1]


def transposed_keys(cache: torch.Tensor) -> Sequence[torch.Tensor]:
    """The CPU backend: a block's keys as [head size, block size], then its values as [block size, head size]."""
    keys, values = cache.view(*cache.shape[:2], 2, -1).chunk(2, 2)
    size = cache.shape[2]
    return keys.unflatten(3, (-1, size)).permute(0, 4, 2, 1, 3), values.unflatten(3, (size, -1)).permute(0, 3, 2, 1, 4)


@dataclass(frozen=True)
class Fp8:
    """How a quantised cache holds its numbers: divided by the layer's scale, or each head's, and rounded."""

    format: torch.dtype
    scales: torch.Tensor
    """[key or value, KV heads, 1]."""


@dataclass(frozen=True)
class PagedLayer:
    cache: torch.Tensor
    write: Callable[[Tokens, torch.Tensor], None]
    """Puts tokens into slots, and quantises them if need be."""
    fp8: Fp8 | None = None

    @classmethod
    def of(cls, attention: Any, cache: torch.Tensor) -> "PagedLayer":
        def write(tokens: Tokens, slots: torch.Tensor) -> None:
            keys, values = tokens.unbind(1)
            if keys.stride(1) != keys.shape[2]:  # the kernels take a token's heads to follow each other
                keys, values = keys.contiguous(), values.contiguous()
            attention.impl.do_kv_cache_update(attention, keys, values, cache, slots)

        def write_latent(tokens: Tokens, slots: torch.Tensor) -> None:
            keys, values = tokens.unbind(1)
            latent, rope = torch.cat([values, keys], -1).tensor_split([attention.kv_lora_rank], -1)
            attention.impl.do_kv_cache_update(latent[:, 0], rope, cache, slots, kind, attention._k_scale)

        kind, blocks = attention.kv_cache_dtype, cache[:, None] if cache.ndim == 3 else cache
        writer = write_latent if is_latent(attention) else write
        if kind not in FP8_CACHES:
            return cls(blocks, writer)
        stored = torch.float8_e5m2 if kind == "fp8_e5m2" else torch.float8_e4m3fn
        scales = attention._k_scale, attention._k_scale if is_latent(attention) else attention._v_scale
        by_head = torch.stack([scale.reshape(-1, 1).expand(blocks.shape[1], 1) for scale in scales])
        return cls(blocks.view(torch.uint8), writer, Fp8(stored, by_head))


class PagedCache:
    """All layers of one rank's pool."""

    def __init__(self, layers: Sequence[PagedLayer], packing: Packing, dtype: torch.dtype) -> None:
        """`dtype` is the model's, in which keys and values are written and read."""
        self.layers, self.dtype, self.device = layers, dtype, layers[0].cache.device
        _, heads, self.block_size, width = layers[0].cache.shape
        self.token_shape = 2, heads, width // 2
        self._views = [packing(layer.cache) for layer in layers]

    @classmethod
    def find(cls, layers: Sequence[PagedLayer], head_size: int, dtype: torch.dtype) -> "PagedCache | None":
        """With the packing under which a pattern that is written comes back. Only for an empty pool."""
        first = layers[0].cache
        if first.ndim != 4 or first.shape[3] != 2 * head_size:
            return None
        packings = [side_by_side, latent_rows, *([transposed_keys] if first[0].is_contiguous() else [])]
        pools = (cls(layers, packing, dtype) for packing in packings)
        return next((pool for pool in pools if all(map(pool._reads_back, range(len(layers))))), None)

    def empty(self, num_tokens: int, *, by_head: bool = False) -> Tokens:
        """With `by_head`, each head's tokens follow each other in memory, as a CPU's matrix products want them."""
        sides, heads, size = self.token_shape
        if by_head:
            return buffers.empty((sides, heads, num_tokens, size), self.dtype, self.device).permute(2, 0, 1, 3)
        return buffers.empty((num_tokens, sides, heads, size), self.dtype, self.device)

    def read_blocks(self, layer: int, blocks: torch.Tensor, out: Tokens) -> None:
        views, fp8 = self._views[layer], self.layers[layer].fp8
        stored = torch.empty_like(out, dtype=torch.uint8) if fp8 else out
        parts = stored.unflatten(0, (len(blocks), self.block_size)).chunk(len(views), 2)
        for view, part in zip(views, parts, strict=True):
            torch.index_select(view, 0, blocks, out=part)
        if fp8:
            out.copy_(stored.view(fp8.format).float().mul_(fp8.scales))

    def reader(self, slots: torch.Tensor) -> Callable[[int, Tokens], None]:
        """Copies a layer's tokens at those slots. Whole blocks and then whole tokens are quicker than each number."""
        blocks, block_of_token = (slots // self.block_size).unique(return_inverse=True)
        rows = (block_of_token * self.block_size + slots % self.block_size).to(self.device)
        blocks = blocks.to(self.device)

        def read(layer: int, out: Tokens) -> None:
            whole = self.empty(len(blocks) * self.block_size)
            self.read_blocks(layer, blocks, whole)
            torch.index_select(whole, 0, rows, out=out)

        return read

    def _reads_back(self, number: int) -> bool:
        layer, size = self.layers[number], self.block_size
        slots = torch.arange((len(layer.cache) - 2) * size + 3, len(layer.cache) * size)
        # Small whole numbers, which every format holds exactly.
        pattern = torch.randint(-8, 9, (len(slots), *self.token_shape), generator=torch.Generator().manual_seed(0))
        written = (pattern.to(self.device) * (layer.fp8.scales if layer.fp8 else 1)).to(self.dtype)
        layer.write(written, slots.to(self.device))
        self.reader(slots)(number, found := torch.empty_like(written))
        layer.cache[-2:] = 0
        return torch.equal(found, written)
