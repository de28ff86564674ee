"""One rank's copies of workers' spans, kept outside vLLM's pool so that they never starve it."""

from collections.abc import Sequence

import torch

from parallel_synthesis.engines.vllm.paged import PagedLayer, Reader
from parallel_synthesis.engines.vllm.transfer import MendOrder
from parallel_synthesis.kv import buffers
from parallel_synthesis.kv.attention import Network
from parallel_synthesis.kv.mending import Mending
from parallel_synthesis.kv.rotation import Rotary
from parallel_synthesis.kv.splice import SpanMap, SpanTransform, layer_groups


class SpanStore:
    def __init__(self, layers: Sequence[PagedLayer], read: Reader, rotary: Rotary, device_budget: int) -> None:
        self._layers = layers
        self._read = read
        self._rotary = rotary
        self._device = layers[0].cache.device
        self._device_budget = device_budget
        self._spans: dict[str, torch.Tensor] = {}
        self._freed_early: set[str] = set()

    def __len__(self) -> int:
        return len(self._spans)

    def __contains__(self, span_id: str) -> bool:
        return span_id in self._spans

    def save(self, span_id: str, slots: torch.Tensor | None) -> None:
        """Copy a span out of the pool. `slots` is None for a request that was aborted."""
        if span_id in self._freed_early:
            self._freed_early.remove(span_id)
            return
        self._spans[span_id] = span = self._room_for(0 if slots is None else len(slots))
        if slots is None:
            return
        gather = self._read(slots.to(self._device), self._layers[0].cache.shape[2])
        for layers in layer_groups(len(span), span[0].nbytes, self._device):
            parts = [part for layer in self._layers[layers] for part in layer.read(gather)]
            target = span[layers].flatten(0, 1)
            if span.device == self._device:
                torch.stack(parts, out=target)
            else:  # in one transfer, which the GPU makes while the host goes on
                target.copy_(torch.stack(parts), non_blocking=True)

    def load(self, part_ids: Sequence[str], transform: SpanTransform, slots: torch.Tensor) -> None:
        """Write the span's last tokens, rotated and mapped, into `slots`."""
        span_map = SpanMap(transform, self._rotary, self._device)
        slots = slots.to(self._device)
        parts: list[torch.Tensor] = []
        wanted = len(slots)
        for part in (self._spans[part_id] for part_id in reversed(part_ids)):
            if taken := min(wanted, part.shape[2]):
                parts.insert(0, part[:, :, -taken:])
                wanted -= taken
        for layers in layer_groups(len(self._layers), sum(part[0].nbytes for part in parts), self._device):
            moved = [part[layers].to(self._device, non_blocking=True) for part in parts]
            mapped = span_map.apply(torch.cat(moved, dim=2) if len(moved) > 1 else moved[0], layers)
            for layer, (keys, values) in zip(self._layers[layers], mapped, strict=True):
                layer.write(keys, values, slots)

    def mend(self, order: MendOrder, network: Network) -> None:
        kept = self._room_for(len(order.section.token_ids))
        cache = kept if kept.device == self._device else torch.empty_like(kept, device=self._device)
        parts = [self._spans[part_id].to(self._device, non_blocking=True) for part_id in order.source_ids]
        source = torch.cat(parts, dim=2) if len(parts) > 1 else parts[0]
        context = [self._spans[span_id].transpose(2, 3) for span_id in order.context_ids]
        Mending(network, self._rotary, order.section, context, cache.transpose(2, 3)).fill_from(source.transpose(2, 3))
        self._spans[order.keep_as] = kept.copy_(cache, non_blocking=True)

    def free(self, span_id: str) -> None:
        # The caller hears of a request's end one step before its span is copied, and may be quicker.
        if self._spans.pop(span_id, None) is None:
            self._freed_early.add(span_id)

    def _room_for(self, num_tokens: int) -> torch.Tensor:
        first = self._layers[0]
        shape = torch.Size((len(self._layers), 2, num_tokens, first.cache.shape[1], self._rotary.head_dim))
        on_device = sum(span.nbytes for span in self._spans.values() if span.is_cuda)
        fits = on_device + shape.numel() * first.dtype.itemsize <= self._device_budget
        return (buffers.empty if fits else buffers.on_host)(shape, first.dtype, self._device)
