"""What a request tells our connector, in vLLM's `kv_transfer_params`."""

import torch
from pydantic import BaseModel

from parallel_synthesis.kv.alignment import Section
from parallel_synthesis.kv.layout import Placement
from parallel_synthesis.kv.splice import SpanTransform


class PieceOrder(BaseModel):
    part_ids: list[str]
    """The span was saved in these parts."""
    placement: Placement
    coefficients: list[list[float]]

    @property
    def transform(self) -> SpanTransform:
        return SpanTransform(self.placement, torch.tensor(self.coefficients))


class MendOrder(BaseModel):
    """This one goes straight to the ranks."""

    keep_as: str
    context_ids: list[str]
    source_ids: list[str]
    """The parts of the worker's span."""
    section: Section


class Transfer(BaseModel):
    session: str = ""
    pieces: list[PieceOrder] = []
    keep_as: str | None = None
    keep: list[tuple[int, int]] = []
    # Only a request reaches the scheduler, so each brings the news of other sessions.
    ended: list[str] = []
    offloaded: list[str] = []

    @property
    def spliced_tokens(self) -> int:
        return sum(piece.placement.num_tokens for piece in self.pieces)


class Receipt(BaseModel):
    """What the connector reports when a request ends."""

    prepare_sec: float
    preemptions: int
    prefilled_again: int
    """Tokens computed once more after those preemptions."""
    other_tokens_held: int
    """Slots of the pool that other requests held at that moment."""
