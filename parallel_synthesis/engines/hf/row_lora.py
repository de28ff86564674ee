"""A LoRA that is on for some rows of a batch, so that synthesizers and workers share a step."""

from functools import partial

import torch
from torch import nn

from parallel_synthesis.kv.lora import Lora


class RowLora:
    def __init__(self, network: nn.Module, lora: Lora, device: torch.device, dtype: torch.dtype) -> None:
        self.rows: slice | None = None
        for name, (down, up) in lora.factors.items():
            factors = down.to(device, dtype).T, (lora.scale * up).to(device, dtype).T
            network.get_submodule(name).register_forward_hook(partial(self._add, *factors))

    def _add(
        self,
        down: torch.Tensor,
        up: torch.Tensor,
        _: nn.Module,
        inputs: tuple[torch.Tensor],
        output: torch.Tensor,
    ) -> None:
        if self.rows is not None:
            output[0, self.rows].addmm_(inputs[0][0, self.rows] @ down, up)
