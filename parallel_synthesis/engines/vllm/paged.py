"""Reading and writing vLLM's paged KV cache.

A layer's tensor is [blocks, KV heads, block size, 2 x head size]. Writing goes through the
attention backend itself; how a block is packed inside depends on the backend.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

Reader = Callable[[torch.Tensor, torch.Tensor], tuple[torch.Tensor, torch.Tensor]]
Writer = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], None]


def slots_of(block_ids: Sequence[int], block_size: int, runs: Sequence[range]) -> torch.Tensor:
    positions = torch.cat([torch.arange(run.start, run.stop) for run in runs])
    return torch.tensor(block_ids)[positions // block_size] * block_size + positions % block_size


def read_side_by_side(cache: torch.Tensor, slots: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """FlashAttention, FlashInfer and Triton: a token's key, then its value, along the last axis."""
    block_size = cache.shape[2]
    keys, values = cache[slots // block_size, :, slots % block_size].chunk(2, dim=-1)
    return keys, values


def read_transposed_keys(cache: torch.Tensor, slots: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The CPU backend: a block's keys as [head size, block size], then its values as [block size, head size]."""
    num_blocks, heads, block_size, _ = cache.shape
    halves = cache.view(num_blocks, heads, 2, -1)
    # Copying whole blocks and then whole tokens is faster than picking out each number where it lies.
    blocks, block_of_token = (slots // block_size).unique_consecutive(return_inverse=True)
    keys = halves[:, :, 0].index_select(0, blocks).view(len(blocks), -1, block_size).mT
    values = halves[:, :, 1].index_select(0, blocks).unflatten(-1, (block_size, -1)).transpose(1, 2)
    shape, tokens = (len(blocks) * block_size, heads, -1), block_of_token * block_size + slots % block_size
    return keys.reshape(shape).index_select(0, tokens), values.reshape(shape).index_select(0, tokens)


@dataclass(frozen=True)
class PagedLayer:
    cache: torch.Tensor
    write: Writer
    """Takes keys, values (both [tokens, KV heads, head size]) and slots."""

    def find_reader(self, head_size: int) -> Reader | None:
        """Write a known pattern, and return the reader that gets it back. Only for an empty cache."""
        cache = self.cache
        if cache.ndim != 4 or cache.shape[3] != 2 * head_size or cache.dtype.itemsize < 2:
            return None
        num_blocks, heads, block_size, _ = cache.shape
        slots = torch.arange((num_blocks - 2) * block_size + 3, num_blocks * block_size, device=cache.device)
        seeded = torch.Generator().manual_seed(0)
        keys, values = torch.randn(2, len(slots), heads, head_size, generator=seeded).to(cache)
        self.write(keys, values, slots)
        try:
            for reader in (read_side_by_side, read_transposed_keys):
                if reader is read_transposed_keys and not cache[0].is_contiguous():
                    continue
                found_keys, found_values = reader(cache, slots)
                if torch.equal(found_keys, keys) and torch.equal(found_values, values):
                    return reader
            return None
        finally:
            cache[-2:] = 0
