"""The scheduler's knowledge of which blocks belong to conversations that will go on.

vLLM evicts the block that has been free the longest. That is often one of an agent that waits for a slow tool,
while those of a finished question stay.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from vllm.v1.core.kv_cache_utils import get_block_hash

from parallel_synthesis.engines.backend import shared_length


class SessionBlocks:
    def __init__(self, pool: Any) -> None:
        self._pool = pool
        self._open: dict[str, Sequence[bytes]] = {}
        self._holders: Counter[bytes] = Counter()
        self._offloaded: dict[str, Sequence[bytes]] = {}

    def __contains__(self, session: str) -> bool:
        return session in self._open

    def __len__(self) -> int:
        return len(self._open.keys() | self._offloaded.keys())

    def hold(self, session: str, block_hashes: Sequence[bytes]) -> None:
        self.release(session)
        self._open[session] = list(block_hashes)
        self._holders.update(block_hashes)

    def release(self, session: str) -> None:
        for block_hash in self._open.pop(session, ()):
            self._holders[block_hash] -= 1
            if not self._holders[block_hash]:
                del self._holders[block_hash]

    def offload(self, session: str) -> list[int]:
        """Releases the session, and returns the blocks to copy: its first ones, as far as the pool still has them."""
        hashes = self._open[session]
        found = takewhile(bool, (self._pool.get_cached_block(block_hash, [0]) for block_hash in hashes))
        block_ids = [block.block_id for (block,) in found]
        self._offloaded[session] = hashes[: len(block_ids)]
        self.release(session)
        return block_ids

    def forget_offloaded(self, session: str) -> bool:
        return self._offloaded.pop(session, None) is not None

    def offloaded_blocks(self, session: str, block_hashes: Sequence[bytes]) -> int:
        """How many of these blocks, from the first, the session has in host memory."""
        return shared_length(self._offloaded.get(session, ()), block_hashes)

    def spare(self, num_blocks: int) -> None:
        """Lets the next so many blocks to be evicted be nobody's, as far as there are such.

        Nothing is pinned, so a request that needs the whole pool still gets it.
        """
        passed, in_the_way = [], 0
        for block in self._pool.free_block_queue.iter_blocks_after(None):
            if block.block_hash is not None and get_block_hash(block.block_hash) in self._holders:
                passed.append(block)
                continue
            in_the_way, num_blocks = len(passed), num_blocks - 1
            if num_blocks <= 0:
                break
        if held := passed[:in_the_way]:  # to the end of the queue
            self._pool.touch(held)
            self._pool.free_blocks(held)
