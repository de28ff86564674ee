"""A rank's model, run between two of vLLM's steps with the attention that mending asks for.

vLLM's own passes take only tokens in a row. This one touches neither its pool nor its compiled graphs.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from vllm.distributed import tensor_model_parallel_all_reduce
from vllm.forward_context import set_forward_context
from vllm.lora.layers import BaseLayerWithLoRA

from parallel_synthesis.kv.mending import Attend


class OwnAttention:
    def __init__(self, model: Any, attentions: Sequence[Any], config: Any) -> None:
        self._model, self._attentions, self._config = model, attentions, config
        # They would apply the adapters of vLLM's last step, row by row.
        self._adapted = [module for module in model.modules() if isinstance(module, BaseLayerWithLoRA)]

    def run(self, token_ids: torch.Tensor, positions: torch.Tensor, attend: Attend) -> None:
        forwards = {module: module.base_layer.forward for module in self._adapted}
        forwards |= {module: partial(_attend, attend, layer, module) for layer, module in enumerate(self._attentions)}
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
    attend: Attend, layer: int, module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, **_: Any
) -> torch.Tensor:
    queries, keys, values = (
        each.reshape(len(each), -1, module.head_size).transpose(0, 1) for each in (query, key, value)
    )
    output = attend(layer, queries, torch.stack([keys, values]), module.impl.scale)
    return output.transpose(0, 1).reshape(len(query), -1)
