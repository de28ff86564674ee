"""Triton kernels that do on a GPU what `attention.Attention` and `Rotary.turn` do in plain torch.

Attention takes tokens at scattered slots with no mask in memory, and skips the keys that none of a tile's tokens see.
Lengths and offsets are not specialised on, so the kernels that compile at start-up serve every later join.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import torch
import triton
import triton.language as tl

from parallel_synthesis.kv.attention import Attention, Kernels, Layer
from parallel_synthesis.kv.rotation import Rotary

AttendToAll = Callable[[torch.Tensor, torch.Tensor, float], tuple[torch.Tensor, torch.Tensor]]
"""A stock kernel for keys that all tokens see. It takes queries, a cache and the scale.

It returns the output as [tokens, heads, head size], and the log of each softmax's sum as [heads, tokens].
"""

ROWS_A_TILE, KEYS_A_TILE = 64, 64
_TOKENS_A_TURN = 16
_LARGEST_HEAD = 256
_LEAST_SHARED_KEYS = 256  # for fewer, a second launch costs more than the stock kernel saves
_NO_LIMIT = 2**30


def gpu_kernels(attend_to_all: AttendToAll | None = None) -> Kernels:
    return Kernels(partial(_TiledAttention, attend_to_all), _turn)


class _TiledAttention(Attention):
    def __init__(
        self,
        attend_to_all: AttendToAll | None,
        slots: Sequence[int],
        device: torch.device,
        hidden: Sequence[int] | None,
    ) -> None:
        super().__init__(slots, device, hidden)
        self._attend_to_all, self._seen_by_all = attend_to_all, hidden[0] if hidden else slots[0]

    @cached_property
    def _is_hidden(self) -> torch.Tensor:
        is_hidden = torch.zeros(self._slots[-1] + 1, dtype=torch.int8)
        is_hidden[list(self._hidden or ())] = 1
        return is_hidden.to(self._device)

    def __call__(
        self, layer: Layer, queries: torch.Tensor, cache: torch.Tensor, paid: torch.Tensor | None = None
    ) -> torch.Tensor:
        (heads, tokens, size), kv_heads = queries.shape, cache.shape[1]
        if layer.is_latent or size > _LARGEST_HEAD:
            return super().__call__(layer, queries, cache, paid)
        is_plain = not (layer.window or layer.chunk or layer.cap)
        first = self._seen_by_all if is_plain and self._seen_by_all >= _LEAST_SHARED_KEYS else 0
        if first and self._attend_to_all:
            output, log_sums = self._attend_to_all(queries, cache[:, :, :first], layer.scale)
        else:
            first, output = 0, queries.new_empty(tokens, heads, size)
            log_sums = queries.new_empty(heads, tokens, dtype=torch.float32)
        common = (
            *(
                queries,
                *queries.stride()[:2],
                cache,
                *cache.stride()[:3],
                self.slots,
                self._is_hidden,
                log_sums,
                tokens,
            ),
            *(layer.scale, layer.cap or 0.0, layer.window or _NO_LIMIT, layer.chunk or _NO_LIMIT),
        )
        shape = {"GROUP": heads // kv_heads, "SIZE": size, "PADDED": max(triton.next_power_of_2(size), 16)}
        shape |= {"HAS_CAP": bool(layer.cap), "ROWS": ROWS_A_TILE, "KEYS": KEYS_A_TILE, "num_stages": 2}
        has_sinks = layer.sinks is not None
        attend_kernel[triton.cdiv(tokens * heads // kv_heads, ROWS_A_TILE), kv_heads](
            *common, output, layer.sinks if has_sinks else log_sums, first, HAS_SINKS=has_sinks, **shape
        )
        if paid is not None:
            count = paid.shape[1]
            paid_kernel[triton.cdiv(count, KEYS_A_TILE), kv_heads](
                *common, paid, self._slots[0] - count, count, **shape
            )
        return output.transpose(0, 1)


def _turn(rotary: Rotary, keys: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> None:
    (heads, tokens, size), (first, second), pairs = keys.shape, rotary.pairs, sin.shape[1]
    places = {"FIRST": first.start, "SECOND": second.start, "STEP": first.step or 1, "PAIRS": pairs, "SIZE": size}
    turn_kernel[triton.cdiv(tokens, _TOKENS_A_TURN), heads](
        keys, *keys.stride()[:2], cos, sin, tokens, PADDED=triton.next_power_of_2(pairs), ROWS=_TOKENS_A_TURN, **places
    )


# The heads that share a KV head are further rows of one tile, so that its keys and values are read once.


@triton.jit
def _logits(q, k, own, first_seen, slots, is_there, hidden, scale, cap, HAS_CAP: tl.constexpr):  # type: ignore[no-untyped-def]
    logits = tl.dot(q, tl.trans(k)) * scale
    if HAS_CAP:
        logits = cap * (2 * tl.sigmoid(2 * logits / cap) - 1)  # tanh
    is_shown = tl.load(hidden + slots, is_there, 1) == 0
    is_seen = is_shown[None, :] & (slots[None, :] <= own[:, None]) & (slots[None, :] >= first_seen[:, None])
    return tl.where(is_seen, logits, -float("inf"))


@triton.jit(do_not_specialize=["tokens", "window", "chunk", "first"])
def attend_kernel(  # type: ignore[no-untyped-def]
    queries, q_head, q_token, cache, c_side, c_head, c_slot, own_slots, hidden, log_sums, tokens,
    scale, cap, window, chunk, output, sinks, first,
    GROUP: tl.constexpr, SIZE: tl.constexpr, PADDED: tl.constexpr, HAS_CAP: tl.constexpr, HAS_SINKS: tl.constexpr,
    ROWS: tl.constexpr, KEYS: tl.constexpr,
):  # fmt: skip
    """If `first` is not 0, `output` and `log_sums` already hold the attention over the slots before it."""
    rows, dims = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, PADDED)
    is_row = rows < tokens * GROUP
    token, head = tl.minimum(rows // GROUP, tokens - 1), tl.program_id(1) * GROUP + rows % GROUP
    is_dim = (dims < SIZE)[None, :]
    q = tl.load(queries + (head * q_head + token * q_token)[:, None] + dims[None, :], is_dim, 0.0)
    own = tl.load(own_slots + token).to(tl.int32)
    first_seen = tl.maximum(own - window + 1, own - own % chunk)
    at_output = output + ((token * tl.num_programs(1) * GROUP + head) * SIZE)[:, None] + dims[None, :]
    at_sums, is_begun = log_sums + head * tokens + token, is_row & (first > 0)
    mixed = tl.load(at_output, is_begun[:, None] & is_dim, 0.0).to(tl.float32)
    top, total = tl.load(at_sums, is_begun, -1e30), tl.where(is_begun, 1.0, 0.0)
    stop = tl.max(own) + 1
    for begin in range(tl.maximum(tl.min(first_seen), first), stop, KEYS):
        slots = begin + tl.arange(0, KEYS)
        is_there = slots < stop
        at_keys = (
            cache + tl.program_id(1).to(tl.int64) * c_head + (slots.to(tl.int64) * c_slot)[:, None] + dims[None, :]
        )
        k = tl.load(at_keys, is_there[:, None] & is_dim, 0.0)
        logits = _logits(q, k, own, first_seen, slots, is_there, hidden, scale, cap, HAS_CAP)
        new_top = tl.maximum(top, tl.max(logits, 1))
        weights, kept = tl.exp(logits - new_top[:, None]), tl.exp(top - new_top)
        v = tl.load(at_keys + c_side, is_there[:, None] & is_dim, 0.0)
        mixed = mixed * kept[:, None] + tl.dot(weights.to(v.dtype), v)
        top, total = new_top, total * kept + tl.sum(weights, 1)
    if HAS_SINKS:
        sink = tl.load(sinks + head).to(tl.float32)
        with_sink = tl.maximum(top, sink)
        shrink = tl.exp(top - with_sink)
        mixed, top, total = mixed * shrink[:, None], with_sink, total * shrink + tl.exp(sink - with_sink)
    tl.store(at_output, (mixed / total[:, None]).to(output.dtype.element_ty), is_row[:, None] & is_dim)
    tl.store(at_sums, top + tl.log(total), is_row)


@triton.jit(do_not_specialize=["tokens", "window", "chunk", "start", "count"])
def paid_kernel(  # type: ignore[no-untyped-def]
    queries, q_head, q_token, cache, c_side, c_head, c_slot, own_slots, hidden, log_sums, tokens,
    scale, cap, window, chunk, paid, start, count,
    GROUP: tl.constexpr, SIZE: tl.constexpr, PADDED: tl.constexpr, HAS_CAP: tl.constexpr,
    ROWS: tl.constexpr, KEYS: tl.constexpr,
):  # fmt: skip
    """Adds to `paid` the attention weights of `count` slots from `start`, summed over the tokens."""
    places, dims = tl.program_id(0) * KEYS + tl.arange(0, KEYS), tl.arange(0, PADDED)
    slots, is_there, is_dim = start + places, places < count, (dims < SIZE)[None, :]
    at_keys = cache + tl.program_id(1).to(tl.int64) * c_head + (slots.to(tl.int64) * c_slot)[:, None] + dims[None, :]
    k = tl.load(at_keys, is_there[:, None] & is_dim, 0.0)
    at_paid = paid + tl.program_id(1) * count + places
    total = tl.load(at_paid, is_there, 0.0)
    for begin in range(0, tokens * GROUP, ROWS):
        rows = begin + tl.arange(0, ROWS)
        token, head = tl.minimum(rows // GROUP, tokens - 1), tl.program_id(1) * GROUP + rows % GROUP
        q = tl.load(queries + (head * q_head + token * q_token)[:, None] + dims[None, :], is_dim, 0.0)
        own = tl.load(own_slots + token).to(tl.int32)
        first_seen = tl.maximum(own - window + 1, own - own % chunk)
        logits = _logits(q, k, own, first_seen, slots, is_there, hidden, scale, cap, HAS_CAP)
        sums = tl.load(log_sums + head * tokens + token, rows < tokens * GROUP, float("inf"))
        total += tl.sum(tl.exp(logits - sums[:, None]), 0)
    tl.store(at_paid, total, is_there)


@triton.jit(do_not_specialize=["tokens"])
def turn_kernel(  # type: ignore[no-untyped-def]
    keys, k_head, k_token, cosines, sines, tokens,
    FIRST: tl.constexpr, SECOND: tl.constexpr, STEP: tl.constexpr, PAIRS: tl.constexpr, SIZE: tl.constexpr,
    PADDED: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    token = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)).to(tl.int64)[:, None]
    pair = tl.arange(0, PADDED)[None, :]
    is_there = (token < tokens) & (pair < PAIRS)
    cos = tl.load(cosines + token * SIZE + FIRST + pair * STEP, is_there)
    sin = tl.load(sines + token * PAIRS + pair, is_there)
    at = keys + tl.program_id(1).to(tl.int64) * k_head + token * k_token + pair * STEP
    one, other = tl.load(at + FIRST, is_there).to(tl.float32), tl.load(at + SECOND, is_there).to(tl.float32)
    tl.store(at + FIRST, (one * cos - other * sin).to(keys.dtype.element_ty), is_there)
    tl.store(at + SECOND, (other * cos + one * sin).to(keys.dtype.element_ty), is_there)
