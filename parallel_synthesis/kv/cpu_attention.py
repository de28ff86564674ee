"""Attention for many tokens at once on a CPU, by oneDNN. On AMD's processors torch's own takes 1.6 times as long."""

import platform

import torch

HAS_ONEDNN = platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()
_ROWS_A_BLOCK = 256  # so that their weights stay in the processor's cache
_LEAST_PRODUCTS = 2**22  # for a KV head; below it, the calls cost more than they save


def suits(queries: torch.Tensor, length: int) -> bool:
    """`queries` are [KV heads, heads that share one, tokens, head size], here and below."""
    is_plain = queries.is_cpu and queries.dtype == torch.float32 and not torch.is_grad_enabled()
    return HAS_ONEDNN and is_plain and queries.shape[2] > 16 and queries[0].numel() * length >= _LEAST_PRODUCTS


def attend(queries: torch.Tensor, cache: torch.Tensor, positions: torch.Tensor, scale: float) -> torch.Tensor:
    """Each token sees the keys and values up to its position. The positions rise."""
    output, step = torch.empty_like(queries), max(_ROWS_A_BLOCK // queries.shape[1], 1)
    for first in range(0, len(positions), step):
        block = slice(first, first + step)
        start, stop = int(positions[first]), int(positions[block][-1]) + 1
        is_hidden = torch.arange(start, stop) > positions[block, None]
        for head, (keys, values) in enumerate(zip(*cache[:, :, :stop], strict=True)):
            logits = _linear(queries[head, :, block] * scale, keys)
            logits[..., start:].masked_fill_(is_hidden, -torch.inf)
            output[head, :, block] = _linear(torch.softmax(logits, -1, out=logits), values.T)
    return output


def times(rows: torch.Tensor, matrices: torch.Tensor) -> torch.Tensor:
    """Each KV head's rows, shaped as queries are, by its matrix. On any device."""
    if suits(rows, matrices.shape[2]):
        return torch.stack([_linear(each, matrix.T) for each, matrix in zip(rows, matrices, strict=True)])
    return (rows.flatten(1, 2) @ matrices).unflatten(1, rows.shape[1:3])


def _linear(inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, None, "none", [], "")
