"""The transformers model, run with the attention that mending asks for."""

from typing import Any

import torch

from parallel_synthesis.kv.mending import Attend


class OwnAttention:
    def __init__(self, network: Any) -> None:
        self._decoder = network.get_decoder()

    def run(self, token_ids: torch.Tensor, positions: torch.Tensor, attend: Attend) -> None:
        self._decoder(input_ids=token_ids[None], position_ids=positions[None], use_cache=False, attend=attend)

    def sum_over_ranks(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor
