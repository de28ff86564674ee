"""Holds a fast path against plain torch, on the very model and device that it is to serve."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from parallel_synthesis.kv.attention import Kernels, Layer, Network
from parallel_synthesis.kv.rotation import Rotary

_TOLERANCE = 0.04  # half precision rounds to about a tenth of that, and a wrong kernel is off by about 1
_LAYERS_COMPARED = 6  # further up, rounding adds up
_CONTEXT_TOKENS, _SECTION_TOKENS, _OWN_TOKENS = 301, 150, 19


class Disagreement(Exception):
    def __init__(self, subject: str, error: float) -> None:
        super().__init__(f"{subject} is {error:.0%} off plain torch's")


def layer_outputs(network: Network) -> list[torch.Tensor]:
    """The first layers' queries, keys and values for a few tokens. A single one is run too: it compiles apart."""
    outputs = []

    def attend(layer: Layer, queries: torch.Tensor, fresh: torch.Tensor) -> torch.Tensor:
        if layer.number < _LAYERS_COMPARED:
            outputs.append(torch.cat([each.movedim(-2, 0).flatten(1) for each in (queries, fresh)], 1))
        return torch.zeros_like(queries)  # so that a token's rounding stays its own

    for count in (_OWN_TOKENS, 1):
        steps = torch.arange(count, device=network.device)
        network.run(steps * 3 + 11, steps * 7 + 5, attend)
    return outputs[: len(outputs) // 2]


def check_outputs(found: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> None:
    for number, (own, plain) in enumerate(zip(found, expected, strict=True)):
        _compare(f"layer {number}'s input", own, plain)


def check_kernels(kernels: Kernels, network: Network, rotary: Rotary) -> None:
    """Raises Disagreement, or whatever the kernels raise. Each kind of layer is tried once."""
    kinds: dict[object, tuple[Layer, torch.Tensor, torch.Tensor]] = {}

    def note(layer: Layer, queries: torch.Tensor, fresh: torch.Tensor) -> torch.Tensor:
        kind = replace(layer, number=rotary.kinds[layer.number], sinks=None), layer.sinks is None
        kinds.setdefault(kind, (layer, queries, fresh))
        return torch.zeros_like(queries)

    steps = torch.arange(_OWN_TOKENS, device=network.device)
    network.run(steps + 11, steps, note)
    for layer, queries, fresh in kinds.values():
        found, expected = (_results(each, rotary, layer, queries, fresh) for each in (kernels, Kernels()))
        for subject in expected:
            _compare(subject, found[subject], expected[subject])


def _results(
    kernels: Kernels, rotary: Rotary, layer: Layer, like_queries: torch.Tensor, like_cache: torch.Tensor
) -> dict[str, torch.Tensor]:
    """On random numbers, laid out as in a join, and sharp enough that one wrong key shows."""
    device, generator, stop = like_cache.device, torch.Generator().manual_seed(0), _CONTEXT_TOKENS + _SECTION_TOKENS
    sides, kv_heads, _, size = like_cache.shape
    cache = (
        torch.randn(stop + _OWN_TOKENS, sides, kv_heads, size, generator=generator).to(like_cache).permute(1, 2, 0, 3)
    )
    queries = torch.randn(like_queries.transpose(0, 1).shape, generator=generator)
    queries = (queries * 2 / (layer.scale * queries.shape[2] ** 0.5)).to(like_queries).transpose(0, 1)
    scattered = range(stop - 7 * _OWN_TOKENS, stop, 7)
    probing = kernels.attention(range(stop, stop + _OWN_TOKENS), device, range(_CONTEXT_TOKENS, stop, 5))
    paid, keys = torch.zeros(kv_heads, _SECTION_TOKENS, device=device), cache.clone()[0]
    kernels.turn(rotary, keys, *rotary.at_each(torch.arange(keys.shape[1], device=device) * 13, layer.number))
    return {
        "attention": kernels.attention(scattered, device, None)(layer, queries, cache[:, :, : scattered[-1] + 1]),
        "the probe's attention": probing(layer, queries, cache, paid),
        "the attention paid": paid,
        "a rotated key": keys,
    }


def _compare(subject: str, found: torch.Tensor, expected: torch.Tensor) -> None:
    """By the median row, since a token may overflow float16, or round its way to another expert."""
    off, whole = (each.flatten(1).norm(dim=1) for each in (found.float() - expected.float(), expected.float()))
    errors = (off / whole.clamp(min=1e-20)).nan_to_num(1.0)[whole.isfinite()]
    if len(errors) and not (error := float(errors.median())) < _TOLERANCE:
        raise Disagreement(subject, error)
