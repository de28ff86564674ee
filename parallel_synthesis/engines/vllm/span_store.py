"""One rank's copies of workers' spans, kept outside vLLM's pool so that they never starve it."""

from collections.abc import Sequence

import torch

from parallel_synthesis.engines import buffers
from parallel_synthesis.engines.vllm.paged import PagedLayer, Reader
from parallel_synthesis.kv.rotation import Rotary
from parallel_synthesis.kv.splice import SpanMap, SpanTransform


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
        cache = self._layers[0].cache
        num_tokens = 0 if slots is None else len(slots)
        shape = torch.Size((len(self._layers), 2, num_tokens, cache.shape[1], self._rotary.head_dim))
        on_device = sum(span.nbytes for span in self._spans.values() if span.device == self._device)
        fits = on_device + shape.numel() * cache.dtype.itemsize <= self._device_budget
        span = buffers.empty(shape, cache.dtype, self._device if fits else torch.device("cpu"))
        if slots is not None:
            slots = slots.to(self._device)
            for index, layer in enumerate(self._layers):
                span[index, 0], span[index, 1] = self._read(layer.cache, slots)
        self._spans[span_id] = span

    def load(self, span_id: str, transform: SpanTransform, slots: torch.Tensor) -> None:
        """Write the span's last tokens, rotated and mapped, into `slots`."""
        span_map = SpanMap(transform, self._rotary, self._device)
        slots = slots.to(self._device)
        source = self._spans[span_id][:, :, -len(slots) :]
        for layers in span_map.groups(source):
            for layer, (keys, values) in zip(self._layers[layers], span_map.apply(source, layers), strict=True):
                layer.write(keys, values, slots)

    def free(self, span_id: str) -> None:
        # The caller hears of a request's end one step before its span is copied, and may be quicker.
        if self._spans.pop(span_id, None) is None:
            self._freed_early.add(span_id)
