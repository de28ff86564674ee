"""Attention for many tokens at once on a CPU, by oneDNN. On AMD's processors torch's own takes 1.6 times as long."""

import math
import platform
from collections.abc import Sequence
from dataclasses import dataclass

import torch

HAS_ONEDNN = platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()
_ROWS_A_BLOCK = 224  # so that their weights stay in the processor's cache
_LEAST_PRODUCTS = 2**22  # for a KV head; below it, the calls cost more than they save


@dataclass(frozen=True)
class Block:
    """Some tokens whose weights are computed together."""

    tokens: slice
    seen_in_part: slice
    """The keys that only some of them see. All see those before, and none sees those behind."""
    mask: torch.Tensor


def suits(queries: torch.Tensor, length: int) -> bool:
    """`queries` are [KV heads, heads that share one, tokens, head size], here and below."""
    is_plain = HAS_ONEDNN and queries.is_cpu and not torch.is_grad_enabled()
    return is_plain and queries.shape[2] > 16 and queries[0].numel() * length >= _LEAST_PRODUCTS


def blocks_of(slots: torch.Tensor, heads_in_a_group: int) -> list[Block]:
    """Each token sees the keys and values up to its slot. The slots rise."""
    blocks, first = [], 0
    for own in slots.tensor_split(math.ceil(len(slots) * heads_in_a_group / _ROWS_A_BLOCK)):
        keys = torch.arange(int(own[0]), int(own[-1]) + 1)
        mask = torch.where(keys > own[:, None], -torch.inf, 0.0)
        blocks.append(Block(slice(first, first := first + len(own)), slice(int(own[0]), int(own[-1]) + 1), mask))
    return blocks


def attend(queries: torch.Tensor, cache: torch.Tensor, blocks: Sequence[Block], scale: float) -> torch.Tensor:
    """In float32, since a softmax in half precision is slower by as much as its products are faster."""
    output, scaled = torch.empty_like(queries), queries.float() * scale
    for head in range(len(queries)):
        keys, values = cache[:, head].float()
        for block in blocks:
            stop = block.seen_in_part.stop
            logits = _linear(scaled[head, :, block.tokens], keys[:stop])
            logits[..., block.seen_in_part].add_(block.mask)
            output[head, :, block.tokens] = _linear(torch.softmax(logits, -1, out=logits), values[:stop].T)
    return output


def times(rows: torch.Tensor, matrices: torch.Tensor) -> torch.Tensor:
    """Each KV head's rows, shaped as queries are, by its matrix. On any device."""
    if rows.dtype == torch.float32 and suits(rows, matrices.shape[2]):
        return torch.stack([_linear(each, matrix.T) for each, matrix in zip(rows, matrices, strict=True)])
    return (rows.flatten(1, 2) @ matrices).unflatten(1, rows.shape[1:3])


def _linear(inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, None, "none", [], "")
