"""Makes a section's cache from a worker's: moved to where the prompt has those tokens, and partly computed again.

A moved token has seen its worker's context, not the synthesizer's. That matters for the few that the synthesizer
attends to. So its last words are run once over the moved cache, and the tokens that they look at most are run through
the model in their new place. The rest follow their drift.

Caches are [layers, key or value, KV heads, tokens, head size].
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from parallel_synthesis.kv import buffers, cpu_attention
from parallel_synthesis.kv.alignment import Section
from parallel_synthesis.kv.attention import Attention, Layer, Network
from parallel_synthesis.kv.drift import Drift
from parallel_synthesis.kv.rotation import Rotary
from parallel_synthesis.kv.splice import SpanMap, SpanTransform, layer_groups

TOKENS_A_PASS = 1024
"""The same on every engine, since it decides which tokens' drift reaches which."""


@dataclass(frozen=True)
class Mending:
    network: Network
    rotary: Rotary
    section: Section
    context: Sequence[torch.Tensor]
    """The caches of all that comes before the section."""
    cache: torch.Tensor
    """The section's own, to be filled."""

    def fill_from(self, span: torch.Tensor) -> None:
        section, is_missing = self.section, self._move(span)
        is_wanted = is_missing.clone() if section.num_reused else torch.ones_like(is_missing)
        if section.needs_probe:
            is_wanted[self._attention_paid(is_missing).topk(section.num_recomputed).indices] = True
        wanted, reused = is_wanted.nonzero()[:, 0], (~is_wanted).nonzero()[:, 0]
        for first in range(0, len(wanted), TOKENS_A_PASS):
            slots = wanted[first : first + TOKENS_A_PASS]
            now, reused = (reused, reused) if slots[-1] == wanted[-1] else _split(reused, slots[-1])
            self._recompute(slots, ~is_missing[slots], now)

    def _move(self, span: torch.Tensor) -> torch.Tensor:
        """Returns which of the section's tokens the span does not have."""
        own = self.cache
        is_missing = torch.ones(own.shape[3], dtype=torch.bool, device=own.device)
        for match in self.section.matches:
            slots = slice(match.position - self.section.start, match.stop - self.section.start)
            transform = SpanTransform.moving(match.position, match.num_tokens, match.shift, len(span))
            span_map = SpanMap(transform, self.rotary, own.device)
            source = span[:, :, :, match.offset : match.offset + match.num_tokens]
            for layers in layer_groups(len(span), source[0].nbytes, own.device):
                span_map.apply(source[layers].to(own.device), layers, out=own[layers, :, :, slots])
            is_missing[slots] = False
        own[:, :, :, is_missing] = 0  # a mask hides no NaN that fresh memory may hold
        return is_missing

    def _attention_paid(self, is_missing: torch.Tensor) -> torch.Tensor:
        """To each of the section's tokens, by the probe if it stood right behind them."""
        start, stop, device = self.section.start, self.section.start + len(is_missing), self.cache.device
        positions = torch.arange(stop, stop + len(self.section.probe_ids), device=device)
        paid = torch.zeros(len(is_missing), device=device)

        def attend(layer: Layer, queries: torch.Tensor, fresh: torch.Tensor) -> torch.Tensor:
            keys, values = layer.unpacked(self._joined(layer.number, self.cache[layer.number], fresh))
            is_hidden = layer.hides(positions, range(keys.shape[1]))
            is_hidden[:, start:stop] |= is_missing
            weights = layer.weights(queries, keys, is_hidden)
            if layer.number >= len(self.cache) // 3:  # the lower layers attend by position more than by meaning
                paid.add_(weights[..., start:stop].sum((0, 1, 2), dtype=paid.dtype))
            return cpu_attention.times(weights, values).flatten(0, 1)

        self.network.run(torch.tensor(self.section.probe_ids, device=device), positions, attend)
        return self.network.sum_over_ranks(paid).masked_fill(is_missing, -1)

    def _recompute(self, slots: torch.Tensor, were_moved: torch.Tensor, reused: torch.Tensor) -> None:
        rows = were_moved.nonzero()[:, 0]
        drift = Drift(slots[rows], reused, self.rotary) if len(reused) and len(rows) else None
        positions, length = slots + self.section.start, int(slots[-1]) + 1
        attention = Attention(positions.tolist(), slots.device)

        def attend(layer: Layer, queries: torch.Tensor, fresh: torch.Tensor) -> torch.Tensor:
            cache = self.cache[layer.number]
            if drift:
                drift.spread(layer.number, cache, fresh[:, :, rows])
            cache[:, :, slots] = fresh
            if layer.number == len(self.cache) - 1:  # no key or value depends on its output
                return queries
            return attention(layer, queries, self._joined(layer.number, cache[:, :, :length]))

        self.network.run(slots.new_tensor(self.section.token_ids)[slots], positions, attend)

    def _joined(self, layer: int, *behind: torch.Tensor) -> torch.Tensor:
        """One layer at a time, so that a long context is never held twice."""
        parts = [*(part[layer].to(self.cache.device, non_blocking=True) for part in self.context), *behind]
        shape = (*parts[0].shape[:2], sum(part.shape[2] for part in parts), parts[0].shape[3])
        return torch.cat(parts, dim=2, out=buffers.empty(shape, self.cache.dtype, self.cache.device))


def _split(slots: torch.Tensor, at: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return slots[slots < at], slots[slots > at]
