"""Attention for many sequences packed into one row, each with a cache of its own.

The linear layers, which cost the most, see one batch with no padding. A new token is written
into its sequence's buffer in place, so no step copies a cache.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

NAME = "parallel_synthesis_packed"


@dataclass
class Segment:
    """One sequence's tokens in this step."""

    rows: slice
    cache: torch.Tensor
    """[layers, key or value, KV heads, slots, head size], up to and including this step's slots."""
    _masks: dict[int | None, torch.Tensor | None] = field(default_factory=dict)

    @property
    def num_tokens(self) -> int:
        return self.rows.stop - self.rows.start

    def mask(self, group_size: int, window: int | None) -> torch.Tensor | None:
        """Built once a step, for all layers."""
        if window not in self._masks:
            self._masks[window] = None if self.num_tokens == 1 and not window else self._build(group_size, window)
        return self._masks[window]

    def _build(self, group_size: int, window: int | None) -> torch.Tensor:
        length = self.cache.shape[3]
        earlier = length - self.num_tokens
        closed = self.cache.new_full((self.num_tokens, length), -torch.inf)
        mask = closed.triu(earlier + 1)
        if window:
            mask += closed.tril(earlier - window)
        return mask.repeat(group_size, 1)


def packed_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    segments: list[Segment],
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    num_heads, kv_heads, head_size = query.shape[1], key.shape[1], query.shape[3]
    fresh = torch.cat([key, value])
    outputs = []
    for segment in segments:
        cache = segment.cache[module.layer_idx]
        cache[:, :, -segment.num_tokens :] = fresh[:, :, segment.rows]
        # The query heads that share a KV head become extra rows, so the cache is never repeated.
        grouped = query[:, :, segment.rows].reshape(1, kv_heads, -1, head_size)
        mask = segment.mask(num_heads // kv_heads, sliding_window)
        output = scaled_dot_product_attention(grouped, cache[:1], cache[1:], mask, scale=scaling)
        outputs.append(output.reshape(1, num_heads, -1, head_size).transpose(1, 2))
    return torch.cat(outputs, dim=1), None


AttentionInterface.register(NAME, packed_attention)
