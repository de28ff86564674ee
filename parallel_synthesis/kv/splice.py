"""Turning and mapping spans in one pass, for both engines and for training."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from parallel_synthesis.kv.layout import Placement, SpanShape, lay_out
from parallel_synthesis.kv.mapper import IDENTITY, CacheMapper
from parallel_synthesis.kv.rotation import Rotary


@dataclass(frozen=True)
class Move:
    """All that happens to one span."""

    placement: Placement
    coefficients: torch.Tensor
    """[layers, 4], from the mapper."""


def plan_moves(
    spans: Sequence[SpanShape], anchor_tokens: int, mapper: CacheMapper | None, num_layers: int
) -> list[Move]:
    """One move for the anchor, if there is one, then one for each span. The anchor is never mapped."""
    identity = torch.tensor(IDENTITY).expand(num_layers, 4)
    mapped = list(mapper([span.extent for span in spans], num_layers)) if mapper else [identity] * len(spans)
    coefficients = [identity, *mapped] if anchor_tokens else mapped
    return [Move(*pair) for pair in zip(lay_out(spans, anchor_tokens), coefficients, strict=True)]


class SpanMap:
    """A move as one affine map a layer: K' = scale R(shift) K + offset R(frame) 1.

    It takes tensors of any shape that ends in the head size, computes in float32, and is
    differentiable in the coefficients.
    """

    def __init__(self, move: Move, rotary: Rotary, device: torch.device) -> None:
        key_scale, key_offset, value_scale, value_offset = move.coefficients.to(device).unbind(-1)
        turn = key_scale[:, None, None] * rotary.turn(move.placement.shift).to(device)
        offset = key_offset[:, None] * rotary.turn(move.placement.frame).sum(1).to(device)
        self._turns, self._key_offsets = turn.unbind(), offset.unbind()
        self._value_scales, self._value_offsets = value_scale.unbind(), value_offset.unbind()

    def keys(self, layer: int, keys: torch.Tensor) -> torch.Tensor:
        return (keys.float() @ self._turns[layer]).add_(self._key_offsets[layer]).to(keys.dtype)

    def values(self, layer: int, values: torch.Tensor) -> torch.Tensor:
        return (values.float() * self._value_scales[layer]).add_(self._value_offsets[layer]).to(values.dtype)
