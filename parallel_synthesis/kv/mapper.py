"""The cache mapper: four scalars for each worker and layer."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import nn

MetadataFeatures = Literal["both", "length", "num_agents", "none"]

# Columns of (ln(1 + length), ln(1 + workers), depth) that each variant reads.
_INPUTS: dict[MetadataFeatures, list[int]] = {
    "both": [0, 1, 2],
    "length": [0, 2],
    "num_agents": [1, 2],
    "none": [2],
}
IDENTITY = (1.0, 0.0, 1.0, 0.0)


class CacheMapper(nn.Module):
    """Its state dict is the published `cache_mapper.pt`. A new one is the identity."""

    def __init__(self, hidden_dim: int = 32, metadata_features: MetadataFeatures = "both") -> None:
        super().__init__()
        self.hidden_dim = hidden_dim
        self.metadata_features = metadata_features
        last = nn.Linear(hidden_dim, 4)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.net = nn.Sequential(nn.Linear(len(_INPUTS[metadata_features]), hidden_dim), nn.SiLU(), last)

    def forward(self, extents: Sequence[int], num_layers: int) -> torch.Tensor:
        """[workers, layers, 4]: key scale, key offset, value scale, value offset."""
        features = torch.empty(len(extents), num_layers, 3)
        features[..., 0] = torch.tensor(extents).log1p()[:, None]
        features[..., 1] = math.log1p(len(extents))
        features[..., 2] = torch.linspace(0, 1, num_layers)
        device = next(self.parameters()).device
        raw = self.net(features[..., _INPUTS[self.metadata_features]].to(device))
        return torch.tensor(IDENTITY, device=device) + 0.1 * raw.float().tanh()
