"""One rank's copies of paused conversations' blocks. They are copied as bytes, so they come back exactly."""

from collections.abc import Sequence

import torch

from parallel_synthesis.kv import buffers


class HostStore:
    def __init__(self, caches: Sequence[torch.Tensor], block_size: int) -> None:
        # A backend may split each of the scheduler's blocks into smaller ones.
        self._caches = [cache.view(torch.uint8).unflatten(0, (-1, block_size // cache.shape[2])) for cache in caches]
        self._copies: dict[str, torch.Tensor] = {}

    def __len__(self) -> int:
        return len(self._copies)

    def save(self, session: str, block_ids: list[int]) -> None:
        """In place of the session's earlier copy. With no blocks, that is just freed."""
        self._copies.pop(session, None)
        if not block_ids:
            return
        first = self._caches[0]
        blocks = torch.tensor(block_ids, device=first.device)
        copy = buffers.on_host((len(self._caches), len(block_ids), *first.shape[1:]), first.dtype, first.device)
        for cache, target in zip(self._caches, copy, strict=True):
            target.copy_(cache.index_select(0, blocks), non_blocking=True)
        self._copies[session] = copy

    def load(self, session: str, first_block: int, block_ids: list[int]) -> None:
        blocks = torch.tensor(block_ids, device=self._caches[0].device)
        for cache, source in zip(self._caches, self._copies[session], strict=True):
            cache[blocks] = source[first_block : first_block + len(block_ids)].to(cache.device, non_blocking=True)
