"""Passes on to a moved token how much its recomputed neighbours have changed.

Tokens that stand close together lack the same context, so their keys and values are off in much the same way.
"""

import torch

from parallel_synthesis.kv.rotation import Rotary

_REACH_TOKENS = 16


class Drift:
    def __init__(self, recomputed: torch.Tensor, reused: torch.Tensor, rotary: Rotary) -> None:
        """Both are slots that hold moved keys and values."""
        self._recomputed, self._reused, self._rotary = recomputed, reused, rotary
        self._weights = (-(reused[:, None] - recomputed).abs() / _REACH_TOKENS).softmax(-1)
        # A change of key is carried from one slot to the other as a key would be.
        a_layer_of = {own: layer for layer, own in enumerate(rotary.frequencies)}
        self._turns = {
            own: (rotary.at_each(-recomputed, layer), rotary.at_each(reused, layer))
            for own, layer in a_layer_of.items()
        }

    def spread(self, layer: int, cache: torch.Tensor, fresh: torch.Tensor) -> None:
        """`cache` is the layer's, before `fresh` has been written to the recomputed slots."""
        keys, values = fresh.float() - cache[:, :, self._recomputed]
        back, forth = self._turns[self._rotary.frequencies[layer]]
        keys = self._rotary.turn(self._weights @ self._rotary.turn(keys, *back), *forth)
        cache.index_add_(2, self._reused, torch.stack([keys, self._weights @ values]).to(cache.dtype))
