"""Stand-ins, in plain torch, for the CUDA kernels that vLLM's wheel brings compiled. Importing this registers them.

Each asserts what its real kernel takes for granted, so that a call which would corrupt memory on a GPU fails here.
"""

from inspect import isfunction

import numpy
import torch
import triton.language as tl
import vllm._moe_C_stable_libtorch
import vllm.vllm_flash_attn  # noqa: F401 (both declare their operations)
from torch.nn.functional import gelu, silu
from triton.language.core import is_builtin
from triton.runtime import autotuner, interpreter

_libraries = {}


def stands_in(name):
    """The function is called with the operation's arguments by name, and may leave out those that it ignores."""
    space, operation = name.split("::")
    library = _libraries.setdefault(space, torch.library.Library(space, "IMPL"))
    schema = getattr(getattr(torch.ops, space), operation).default._schema

    def register(function):
        def by_name(*values):
            defaults = {each.name: each.default_value for each in schema.arguments}
            return function(**defaults | dict(zip(defaults, values, strict=False)))

        library.impl(operation, by_name if function.__code__.co_kwonlyargcount else function, "CPU")
        return function

    return register


@stands_in("_C::static_scaled_fp8_quant")
def quantise(out, rows, scale, *_):
    out.copy_((rows.float() / scale).clamp(-448, 448))


@stands_in("_C_cache_ops::reshape_and_cache_flash")
def write_cache(key, value, key_cache, value_cache, slots, kind, key_scale, value_scale):
    assert slots.dtype == torch.int64 and slots.is_contiguous() and key.dtype == value.dtype
    is_real, size = slots >= 0, key_cache.shape[1]
    for rows, cache, scale in ((key, key_cache, key_scale), (value, value_cache, value_scale)):
        assert rows[0].is_contiguous(), f"only the stride between tokens is read, not {rows.stride()}"
        rows = rows[: len(slots)][is_real]
        if kind.startswith("fp8"):
            rows = (rows.float() / scale.reshape(-1, 1)).clamp(-448, 448).to(torch.float8_e4m3fn).view(torch.uint8)
            cache = cache.view(torch.uint8)
        cache[slots[is_real] // size, slots[is_real] % size] = rows


@stands_in("_vllm_fa3_C::get_scheduler_metadata")
def plan_flash_attention(*_):
    return torch.zeros(1, dtype=torch.int32)


@stands_in("_vllm_fa3_C::fwd")
def flash_attention(*, q, k, v, out, cu_seqlens_q, cu_seqlens_k, seqused_k, page_table, **options):
    assert all(each.stride(-1) == 1 for each in (q, k, v)) and q.dtype != torch.float32
    assert cu_seqlens_q.dtype == torch.int32
    out, log_sums = torch.empty(q.shape, dtype=q.dtype) if out is None else out, torch.zeros(q.shape[1], len(q))

    def rows_of(cache, scales, sequence):
        """[heads, slots, head size]."""
        if page_table is None:
            rows = cache[cu_seqlens_k[sequence] : cu_seqlens_k[sequence + 1]].float()
        else:
            length = int(seqused_k[sequence])
            pages = page_table[sequence, : -(-length // cache.shape[1])].long()
            rows = cache.view(torch.uint8)[pages].view(cache.dtype).flatten(0, 1)[:length].float()
        rows = rows * scales[sequence][:, None] if cache.dtype.itemsize == 1 else rows
        return rows.repeat_interleave(q.shape[1] // rows.shape[1], 1).transpose(0, 1)

    edges = cu_seqlens_q.tolist()
    for sequence, own in enumerate(map(slice, edges, edges[1:])):
        if not (tokens := own.stop - own.start):
            continue
        keys, values = rows_of(k, options["k_descale"], sequence), rows_of(v, options["v_descale"], sequence)
        logits = q[own].float().transpose(0, 1) @ keys.mT * options["softmax_scale"]
        if cap := options["softcap"]:
            logits = (logits / cap).tanh() * cap
        length, window = keys.shape[1], options["window_size_left"]
        distances = torch.arange(length - tokens, length)[:, None] - torch.arange(length)
        logits.masked_fill_((distances < 0) & options["is_causal"] | (distances > window) & (window >= 0), -torch.inf)
        if (sinks := options["s_aux"]) is not None:
            logits = torch.cat([logits, sinks.float()[:, None, None].expand(-1, tokens, 1)], -1)
        out[own], log_sums[:, own] = (logits.softmax(-1)[..., :length] @ values).transpose(0, 1), logits.logsumexp(-1)
    return [out, log_sums, log_sums, log_sums]


@stands_in("_C::rms_norm")
def rms_norm(out, hidden, weight, epsilon, *_):
    assert out.is_contiguous()
    normed = hidden.float() * (hidden.float().square().mean(-1, keepdim=True) + epsilon).rsqrt()
    out.copy_(normed.to(out.dtype) * (1 if weight is None else weight))


@stands_in("_C::fused_add_rms_norm")
def add_rms_norm(hidden, residual, weight, epsilon, *_):
    assert residual.is_contiguous()
    rms_norm(normed := torch.empty_like(residual), residual.add_(hidden), weight, epsilon)
    hidden.copy_(normed)


@stands_in("_C::rotary_embedding")
def rotate(positions, query, key, head_size, cos_and_sin, is_neox, *_):
    assert positions.dtype == torch.int64
    cos, sin = cos_and_sin[positions.flatten(), None].float().chunk(2, -1)
    for rows in (each.view(len(cos), -1, head_size) for each in (query, key) if each is not None):
        turned = rows[..., : cos_and_sin.shape[1]]
        first, second = turned.chunk(2, -1) if is_neox else (turned[..., ::2], turned[..., 1::2])
        new_first, new_second = first * cos - second * sin, second * cos + first * sin
        first.copy_(new_first)
        second.copy_(new_second)


@stands_in("_C::silu_and_mul")
def silu_and_mul(out, gate_and_up):
    gate, up = gate_and_up.chunk(2, -1)
    out.copy_(silu(gate) * up)


@stands_in("_C::gelu_tanh_and_mul")
def gelu_and_mul(out, gate_and_up):
    gate, up = gate_and_up.chunk(2, -1)
    out.copy_(gelu(gate, approximate="tanh") * up)


@stands_in("_C::vocab_parallel_embedding")
def embed(out, token_ids, weight, first, stop, *_):
    is_own = (token_ids >= first) & (token_ids < stop)
    out.copy_(weight[torch.where(is_own, token_ids - first, 0).long()] * is_own[..., None])


# For experts, only the routing is ours. vLLM's own Triton kernel does the products.


@stands_in("_moe_C::topk_softmax")
def route(weights, experts, _, logits, renormalize, *__):
    shares, chosen = logits.float().softmax(-1).topk(experts.shape[1])
    weights.copy_(shares / shares.sum(-1, keepdim=True) if renormalize else shares)
    experts.copy_(chosen)


@stands_in("_moe_C::moe_align_block_size")
def group_by_expert(chosen, num_experts, size, rows, expert_of_block, total, *_):
    rows.fill_(chosen.numel())
    expert_of_block.fill_(-1)
    block = 0
    for expert in range(num_experts):
        own = (chosen.flatten() == expert).nonzero()[:, 0]
        rows[block * size :][: len(own)], count = own, -(-len(own) // size)
        expert_of_block[block : block + count], block = expert, block + count
    total.fill_(block * size)


@stands_in("_moe_C::moe_sum")
def sum_experts(outputs, out, *_):
    out.copy_(outputs.sum(1))


# Triton's interpreter holds bfloat16 as raw bits, and would add, multiply and cast those.

_builder = interpreter.InterpreterBuilder
_dot, _binary, _cast = _builder.create_dot, _builder.binary_op, _builder.cast_impl


def _widened(tile):
    if tile.dtype.scalar != tl.bfloat16:
        return tile
    return interpreter.TensorHandle((tile.data.astype(numpy.uint32) << 16).view(numpy.float32), tl.float32)


def _narrowed(tile):
    return interpreter.TensorHandle(torch.tensor(tile.data).bfloat16().view(torch.uint16).numpy(), tl.bfloat16)


def _binary_in_float32(self, left, right, operation):
    result = _binary(self, _widened(left), _widened(right), operation)
    return _narrowed(result) if left.dtype.scalar == tl.bfloat16 and result.data.dtype == numpy.float32 else result


def _cast_through_float32(self, tile, kind):
    return _narrowed(_widened(tile)) if kind.scalar == tl.bfloat16 else _cast(self, _widened(tile), kind)


_builder.create_dot = lambda self, left, right, *rest: _dot(self, _widened(left), _widened(right), *rest)
_builder.binary_op, _builder.cast_impl = _binary_in_float32, _cast_through_float32


# The interpreter would show a grid's function its own pointers, where Triton's compiler shows it the tensors.
# It also knows a function of `tl` only by that name, and not by a module's alias for it.

_launch = interpreter.InterpretedFunction.run


class _Counter(int):
    """Of a loop. The compiler makes it a tensor, which a kernel may widen."""

    def to(self, _):
        return self


def _launch_as_compiled(self, *arguments, grid, **options):
    names = self.fn.__globals__
    for alias, function in [(alias, each) for alias, each in names.items() if isfunction(each) and is_builtin(each)]:
        names[alias] = lambda *given, name=function.__name__: getattr(tl, name)(*given)
    if callable(grid):
        grid = grid(dict(zip(self.arg_names, arguments, strict=False)) | options)
    names["range"] = lambda *bounds: map(_Counter, range(*bounds))
    try:
        return _launch(self, *arguments, grid=grid, **options)
    finally:
        del names["range"]


interpreter.InterpretedFunction.run = _launch_as_compiled
autotuner.Autotuner.run = lambda self, *given, **options: self.fn.run(*given, **options, **self.configs[0].all_kwargs())
