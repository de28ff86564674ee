"""A rank's model, run between two of vLLM's steps with the attention that mending or the probe asks for.

vLLM's own passes take only tokens in a row. This one touches neither its pool nor its compiled graphs.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from vllm.distributed import tensor_model_parallel_all_reduce
from vllm.forward_context import set_forward_context
from vllm.lora.layers import BaseLayerWithLoRA

from parallel_synthesis.engines.vllm.paged import is_latent
from parallel_synthesis.kv.attention import Attend, Layer, through_latent


class OwnAttention:
    def __init__(self, model: Any, attentions: Sequence[Any], config: Any) -> None:
        self._model, self._attentions, self._config = model, attentions, config
        self.device = next(model.parameters()).device
        # They would apply the adapters of vLLM's last step, row by row.
        self._adapted = [module for module in model.modules() if isinstance(module, BaseLayerWithLoRA)]

    def run(self, token_ids: torch.Tensor, positions: torch.Tensor, attend: Attend) -> None:
        forwards = {module: module.base_layer.forward for module in self._adapted}
        for number, module in enumerate(self._attentions):
            forwards[module] = partial(_attend_latent if is_latent(module) else _attend, attend, number, module)
        for module, forward in forwards.items():
            module.forward = forward
        try:
            with set_forward_context(None, self._config, num_tokens=len(token_ids), skip_compiled=True):
                self._model(input_ids=token_ids, positions=positions, intermediate_tensors=None)
        finally:
            for module in forwards:
                del module.forward

    def sum_over_ranks(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor_model_parallel_all_reduce(tensor)


def _attend(
    attend: Attend, number: int, module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, **_: Any
) -> torch.Tensor:
    queries, keys, values = (
        each.reshape(len(each), -1, module.head_size).transpose(0, 1) for each in (query, key, value)
    )
    kernel, chunk = module.impl, getattr(module, "attention_chunk_size", None)
    sinks = kernel.sinks if module.has_sink else None
    layer = Layer(number, kernel.scale, module.sliding_window, chunk, sinks, getattr(kernel, "logits_soft_cap", None))
    return attend(layer, queries, torch.stack([keys, values])).transpose(0, 1).reshape(len(query), -1)


def _attend_latent(
    attend: Attend, number: int, module: Any, query: torch.Tensor, latent: torch.Tensor, rope: torch.Tensor, **_: Any
) -> torch.Tensor:
    row, up = torch.cat([latent, rope.flatten(1)], -1), (module.W_UK_T.mT, module.W_UV)
    output = through_latent(attend, Layer(number, module.impl.scale), query.transpose(0, 1), row, up)
    return output.transpose(0, 1).reshape(len(query), -1)
