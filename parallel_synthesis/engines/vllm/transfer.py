"""What a request tells our connector, in vLLM's `kv_transfer_params`."""

import torch
from pydantic import BaseModel

from parallel_synthesis.kv.layout import Placement
from parallel_synthesis.kv.splice import SpanTransform


class PieceOrder(BaseModel):
    span_id: str
    placement: Placement
    coefficients: list[list[float]]

    @property
    def transform(self) -> SpanTransform:
        return SpanTransform(self.placement, torch.tensor(self.coefficients))


class Transfer(BaseModel):
    pieces: list[PieceOrder] = []
    keep_as: str | None = None
    keep: list[tuple[int, int]] = []

    @property
    def spliced_tokens(self) -> int:
        return sum(piece.placement.num_tokens for piece in self.pieces)


class Receipt(BaseModel):
    """What the connector reports when a request ends."""

    prepare_sec: float
    preemptions: int
    other_tokens_held: int
    """Slots of the pool that other requests held at that moment."""
