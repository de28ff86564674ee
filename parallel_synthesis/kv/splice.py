"""Prepares workers' cached spans for the synthesizer: rotates and maps them, for both engines and for training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from parallel_synthesis.kv.layout import Placement, SpanShape, lay_out
from parallel_synthesis.kv.mapper import IDENTITY, CacheMapper
from parallel_synthesis.kv.rotation import Rotary

_CPU_GROUP_BYTES, _GPU_GROUP_BYTES = 2**21, 2**27


@dataclass(frozen=True)
class SpanTransform:
    """Where one span goes in the synthesizer's cache, and how its keys and values are scaled and offset."""

    placement: Placement
    coefficients: torch.Tensor
    """[layers, 4], from the mapper."""

    @classmethod
    def moving(cls, slot: int, num_tokens: int, shift: int, num_layers: int) -> "SpanTransform":
        """With no mapper."""
        return cls(Placement(slot, num_tokens, shift, slot), torch.tensor(IDENTITY).expand(num_layers, 4))

    @property
    def changes_nothing(self) -> bool:
        return not self.placement.shift and bool((self.coefficients == torch.tensor(IDENTITY)).all())

    def moved(self, positions: int) -> "SpanTransform":
        """To the same slots, with its keys that many positions further on."""
        place = self.placement
        return replace(self, placement=replace(place, shift=place.shift + positions, frame=place.frame + positions))


def plan_transforms(
    spans: Sequence[SpanShape], anchor_tokens: int, mapper: CacheMapper | None, num_layers: int
) -> list[SpanTransform]:
    """One transform for the anchor, if there is one, then one for each span. The anchor is never mapped."""
    identity = torch.tensor(IDENTITY).expand(num_layers, 4)
    mapped = list(mapper([span.extent for span in spans], num_layers)) if mapper else [identity] * len(spans)
    coefficients = [identity, *mapped] if anchor_tokens else mapped
    return [SpanTransform(*pair) for pair in zip(lay_out(spans, anchor_tokens), coefficients, strict=True)]


class SpanMap:
    """A transform as one affine map of keys and values: K' = scale R(shift) K + offset R(frame) 1.

    A span is [layers, key or value, ..., ..., head size], with heads and tokens in either order. The map
    computes in float32, and is differentiable in the coefficients.
    """

    def __init__(self, transform: SpanTransform, rotary: Rotary, device: torch.device) -> None:
        key_scale, key_offset, value_scale, value_offset = transform.coefficients.to(device)[:, :, None].unbind(1)
        cos, sin = (part.to(device) for part in rotary.rotation(transform.placement.shift))
        frame = rotary.turn(torch.ones(rotary.head_dim), *rotary.rotation(transform.placement.frame)).to(device)

        def by_side(of_keys: torch.Tensor, of_values: torch.Tensor) -> torch.Tensor:
            is_latent = torch.arange(rotary.head_dim, device=device) < rotary.latent_dims  # which counts as a value
            return torch.stack([of_values.where(is_latent, of_keys), of_values.expand_as(cos)], dim=1)[:, :, None, None]

        self._rotary = rotary
        self._scale, self._offset = by_side(key_scale * cos, value_scale), by_side(key_offset * frame, value_offset)
        self._sin = (key_scale * sin)[:, None, None]
        self._rotates = transform.placement.shift != 0

    def apply(self, source: torch.Tensor, layers: slice, out: torch.Tensor | None = None) -> torch.Tensor:
        """`source` is those layers of the span. With `out`, they are computed straight into their new place."""
        direct = out if source.dtype == torch.float32 else None
        mapped = torch.addcmul(self._offset[layers], source, self._scale[layers], out=direct)
        if self._rotates:
            self._rotary.add_cross_terms(mapped[:, 0], source[:, 0], self._sin[layers])
        return mapped.to(source.dtype) if out is None else out.copy_(mapped)


def layer_groups(num_layers: int, layer_bytes: int, device: torch.device) -> list[slice]:
    """As many layers at once as a CPU's cache holds, or as a GPU has memory to spare for."""
    size = max((_CPU_GROUP_BYTES if device.type == "cpu" else _GPU_GROUP_BYTES) // max(layer_bytes, 1), 1)
    return [slice(first, min(first + size, num_layers)) for first in range(0, num_layers, size)]
