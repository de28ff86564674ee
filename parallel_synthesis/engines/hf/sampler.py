"""Choosing the next token."""

import torch

from parallel_synthesis.engines.protocol import Sampling

# The nucleus nearly always lies within this many tokens, which spares sorting the vocabulary.
_LIKELY_NUCLEUS = 256


def sample(logits: torch.Tensor, sampling: Sampling, top_k: int, generator: torch.Generator) -> int:
    """Each sequence draws from its own generator, so its tokens do not depend on the rest of the batch."""
    if sampling.temperature == 0:
        return int(logits.argmax())
    probabilities = (logits.float() / sampling.temperature).softmax(-1)
    best, token_ids = probabilities.topk(min(top_k or _LIKELY_NUCLEUS, len(probabilities)))
    if top_k:
        best /= best.sum()
    elif best.sum() < sampling.top_p:
        best, token_ids = probabilities.sort(descending=True)
    cumulative = best.cumsum(-1)
    nucleus = cumulative[: int(torch.searchsorted(cumulative, sampling.top_p)) + 1]
    draw = float(torch.rand((), generator=generator)) * float(nucleus[-1])
    return int(token_ids[min(int(torch.searchsorted(nucleus, draw)), len(nucleus) - 1)])
