"""The transformers model, run with the attention that mending or the probe asks for."""

from typing import Any

import torch

from parallel_synthesis.engines.model_files import ModelFiles
from parallel_synthesis.kv.attention import Attend, Kernels
from parallel_synthesis.kv.rotation import Rotary, probe


class OwnAttention:
    def __init__(self, network: Any) -> None:
        self.device, self.dtype, self.kernels = network.device, network.dtype, Kernels()
        self._decoder = network.get_decoder()

    def run(self, token_ids: torch.Tensor, positions: torch.Tensor, attend: Attend) -> None:
        inputs = {"input_ids": token_ids[None], "position_ids": positions[None], "use_cache": False}
        self._decoder(**inputs, attend=attend, slots=positions)

    def sum_over_ranks(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor


def rotary_of(network: Any, model: ModelFiles) -> Rotary:
    return probe(OwnAttention(network), model.rope_frequencies, model.context_length, model.config.model_type)
