"""Moves cached keys to other positions, by rotating them as the model's RoPE would have."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch

from parallel_synthesis.kv.architecture import Frequencies, refusal
from parallel_synthesis.kv.attention import Layer, Network

_PROBED_TOKENS = (11, 23, 37, 41, 53)
_FURTHEST_PROBED = 2**16  # further on, the model's own float32 angles are too coarse
_FULL_PRECISION_TOLERANCE, _HALF_PRECISION_TOLERANCE = 0.01, 0.04


@dataclass(frozen=True)
class Rotary:
    frequencies: Frequencies
    """All zero in a layer that has no RoPE."""
    head_dim: int
    is_interleaved: bool = False
    """Neighbouring dimensions rotate together, and not one from each half."""
    latent_dims: int = 0
    """With MLA, a key begins with so many dimensions of the latent, which has no position."""

    def rotation(self, positions: int) -> tuple[torch.Tensor, torch.Tensor]:
        """For each layer, the cosines of all dimensions and the sines of the pairs that rotate."""
        return self._by_angles(positions * self._by_layer)

    def at_each(self, positions: torch.Tensor, layer: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The same for each of many positions, in one layer."""
        return self._by_angles(positions[:, None] * self._by_layer[layer].to(positions.device))

    def turn(self, keys: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        return self.add_cross_terms(keys * cos, keys, sin)

    def add_cross_terms(self, scaled: torch.Tensor, keys: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        """Completes a rotation in place, where `scaled` holds the keys times the cosines."""
        first, second = self.pairs
        scaled[..., first].addcmul_(keys[..., second], sin, value=-1)
        scaled[..., second].addcmul_(keys[..., first], sin)
        return scaled

    def _by_angles(self, angles: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        # YaRN's attention factor is left out: a cached key carries it already.
        cos, (first, second) = angles.new_ones(len(angles), self.head_dim), self.pairs
        cos[:, first] = cos[:, second] = angles.cos()
        return cos.float(), angles.sin().float()

    @cached_property
    def pairs(self) -> tuple[slice, slice]:
        """The dimensions of a key that rotate together, one from each."""
        start, count = self.latent_dims, len(self.frequencies[0])
        if self.is_interleaved:
            return slice(start, start + 2 * count, 2), slice(start + 1, start + 2 * count, 2)
        return slice(start, start + count), slice(start + count, start + 2 * count)

    @cached_property
    def kinds(self) -> list[int]:
        """For each layer, the first one that has the same frequencies."""
        return list(map(self.frequencies.index, self.frequencies))

    @cached_property
    def _by_layer(self) -> torch.Tensor:
        return torch.tensor(self.frequencies, dtype=torch.float64)


@torch.no_grad()
def probe(network: Network, frequencies: Frequencies, context_length: int, model_type: str) -> Rotary:
    """Finds the rotation under which a moved cache equals one computed in its new place, or refuses the model.

    Attention adds nothing here, so a token's position can show in nothing but its keys, and no rounding adds up.
    """
    furthest = min(context_length, _FURTHEST_PROBED) - 1
    positions = torch.tensor([0, furthest // 100, furthest // 10, furthest])
    layers: list[Layer] = []
    caches: list[torch.Tensor] = []

    def attend(layer: Layer, queries: torch.Tensor, fresh: torch.Tensor) -> torch.Tensor:
        layers.append(layer)
        caches.append(fresh.cpu().unflatten(2, (len(_PROBED_TOKENS), -1)))
        return torch.zeros_like(queries)

    token_ids = torch.tensor(_PROBED_TOKENS).repeat_interleave(len(positions))
    network.run(token_ids.to(network.device), positions.repeat(len(_PROBED_TOKENS)).to(network.device), attend)
    if [layer.number for layer in layers] != list(range(len(frequencies))):
        raise refusal(model_type, "layers that do not each attend once, in a way that we can take over")
    size, still = caches[0].shape[-1], ((0.0,) * len(frequencies[0]),) * len(frequencies)
    usual = Rotary(frequencies, size, latent_dims=size - 2 * len(frequencies[0]) if layers[0].is_latent else 0)
    tolerance = _FULL_PRECISION_TOLERANCE if caches[0].dtype == torch.float32 else _HALF_PRECISION_TOLERANCE
    unturned = _errors(replace(usual, frequencies=still), caches, positions)
    turned = {each: _errors(each, caches, positions) for each in (usual, replace(usual, is_interleaved=True))}
    best = min(turned, key=lambda each: float(turned[each].minimum(unturned).sum()))
    if not (error := turned[best].minimum(unturned).max()) < tolerance:
        raise refusal(
            model_type, f"positions in such a way that a moved cache is {error:.0%} off one computed in place"
        )
    has_rope = (turned[best] < unturned).tolist()
    return replace(best, frequencies=tuple(map(lambda own, it: own if it else still[0], frequencies, has_rope)))


def _errors(rotary: Rotary, caches: list[torch.Tensor], positions: torch.Tensor) -> torch.Tensor:
    """For each layer. The median over tokens, since one may overflow float16, or round its way to another expert."""
    errors = []
    for layer, cache in enumerate(each.float() for each in caches):
        moved = cache[:, :, :, :1].expand_as(cache).clone()
        moved[0] = rotary.turn(moved[0], *rotary.at_each(positions, layer))
        off, whole = (torch.linalg.vector_norm(each, dim=(1, 4)) for each in (moved - cache, cache))
        errors.append((off / whole.clamp(min=1e-20)).nanmedian(1).values.max())
    return torch.stack(errors)
