"""Passes on to a moved token how much its recomputed neighbours have changed.

Tokens that stand close together lack the same context, so their keys and values are off in much the same way.
"""

import torch

from parallel_synthesis.kv.rotation import Rotary, add_cross_terms

_REACH_TOKENS = 16


class Drift:
    def __init__(self, recomputed: torch.Tensor, reused: torch.Tensor, rotary: Rotary) -> None:
        """Both are slots that hold moved keys and values."""
        self._recomputed, self._reused, self._rotary = recomputed, reused, rotary
        self._weights = (-(reused[:, None] - recomputed).abs() / _REACH_TOKENS).softmax(-1)
        # A change of key is carried from one slot to the other as a key would be.
        self._back, self._forth = rotary.at_each(-recomputed), rotary.at_each(reused)

    def spread(self, layer: int, cache: torch.Tensor, fresh: torch.Tensor) -> None:
        """`cache` is the layer's, before `fresh` has been written to the recomputed slots."""
        keys, values = fresh.float() - cache[:, :, self._recomputed]
        keys = self._turned(layer, self._weights @ self._turned(layer, keys, *self._back), *self._forth)
        cache.index_add_(2, self._reused, torch.stack([keys, self._weights @ values]).to(cache.dtype))

    def _turned(self, layer: int, keys: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        return add_cross_terms(keys * cos, keys, sin) if self._rotary.layers_with_rope[layer] else keys
