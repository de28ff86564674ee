"""Attention for many sequences packed into one row, each with a cache of its own.

The linear layers, which cost the most, see one batch with no padding. A new token is written
into its sequence's buffer in place, so no step copies a cache.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from parallel_synthesis.kv import cpu_attention
from parallel_synthesis.kv.mending import Attend

NAME = "parallel_synthesis_packed"


@dataclass
class Segment(ABC):
    """One sequence's tokens in this step."""

    rows: slice
    length: int
    """Of the whole sequence, these tokens included."""

    def __post_init__(self) -> None:
        self._masks: dict[int | None, torch.Tensor | None] = {}

    @property
    def num_tokens(self) -> int:
        return self.rows.stop - self.rows.start

    @abstractmethod
    def keys_and_values(self, layer: int, fresh: torch.Tensor) -> torch.Tensor:
        """[key or value, KV heads, length, head size], given the same for all rows of this step."""

    def mask(self, like: torch.Tensor, group_size: int, window: int | None) -> torch.Tensor | None:
        """Built once a step, for all layers."""
        if self.num_tokens == 1 and not window:
            return None
        if window not in self._masks:
            earlier = self.length - self.num_tokens
            closed = like.new_full((self.num_tokens, self.length), -torch.inf)
            mask = closed.triu(earlier + 1) + closed.tril(earlier - window) if window else closed.triu(earlier + 1)
            self._masks[window] = mask.repeat(group_size, 1)
        return self._masks[window]


@dataclass
class BufferedSegment(Segment):
    buffer: torch.Tensor
    """[layers, key or value, KV heads, slots, head size]."""

    def keys_and_values(self, layer: int, fresh: torch.Tensor) -> torch.Tensor:
        cache = self.buffer[layer, :, :, : self.length]
        cache[:, :, -self.num_tokens :] = fresh[:, :, self.rows]
        return cache


def packed_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    segments: Sequence[Segment] = (),
    attend: Attend | None = None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    num_heads, kv_heads, head_size = query.shape[1], key.shape[1], query.shape[3]
    fresh, scale = torch.cat([key, value]), scaling or head_size**-0.5
    if attend:
        return attend(module.layer_idx, query[0], fresh, scale).transpose(0, 1)[None], None
    outputs = []
    for segment in segments:
        cache = segment.keys_and_values(module.layer_idx, fresh)
        grouped = query[0, :, segment.rows].unflatten(0, (kv_heads, -1))
        if not sliding_window and cpu_attention.suits(grouped, segment.length):
            positions = torch.arange(segment.length - segment.num_tokens, segment.length)
            output = cpu_attention.attend(grouped, cache, positions, scale)
        else:
            # The query heads that share a KV head become extra rows, so the cache is never repeated.
            mask = segment.mask(query, num_heads // kv_heads, sliding_window)
            rows = grouped.reshape(1, kv_heads, -1, head_size)
            output = scaled_dot_product_attention(rows, cache[:1], cache[1:], mask, scale=scale)
        outputs.append(output.reshape(1, num_heads, -1, head_size).transpose(1, 2))
    return torch.cat(outputs, dim=1), None


AttentionInterface.register(NAME, packed_attention)
