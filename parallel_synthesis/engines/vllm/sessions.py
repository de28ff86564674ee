"""The scheduler's knowledge of which blocks are worth keeping: those of conversations that will go on, and of spans.

vLLM evicts the block that has been free the longest. That is often one of an agent that waits for a slow tool,
while those of a finished question stay.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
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

    def spare(self, num_blocks: int) -> int:
        """Lets the next so many blocks to be evicted be nobody's, as far as there are such. Returns how many lack.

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
        return max(num_blocks, 0)


@dataclass(frozen=True)
class _Pinned:
    session: str
    blocks: list[Any]


class SpanBlocks:
    """Spans stay in the blocks where they were computed, and move to host memory only when the pool needs the room."""

    def __init__(self, pool: Any, sessions: SessionBlocks) -> None:
        self._pool, self._sessions = pool, sessions
        self._spans: dict[str, _Pinned] = {}

    def __len__(self) -> int:
        return len(self._spans)

    @property
    def num_blocks(self) -> int:
        """Those that nothing but spans holds."""
        pins = Counter(block.block_id for span in self._spans.values() for block in span.blocks)
        return sum(self._pool.blocks[block_id].ref_cnt == count for block_id, count in pins.items())

    def pin(self, span_id: str, session: str, block_ids: Collection[int]) -> None:
        self._spans[span_id] = span = _Pinned(session, [self._pool.blocks[block_id] for block_id in block_ids])
        self._pool.touch(span.blocks)

    def release(self, span_id: str) -> int:
        """Returns how many blocks have become free."""
        blocks = span.blocks if (span := self._spans.pop(span_id, None)) else []
        self._pool.free_blocks(reversed(blocks))
        return sum(not block.ref_cnt for block in blocks)

    def make_room(self, new_blocks: int, free_blocks: int, wanted: Collection[str] = ()) -> list[str]:
        """Releases spans, oldest first, and returns them. They must be copied out before the next forward pass.

        `new_blocks` are about to be written, and should cost no waiting conversation its cache. `free_blocks` must be
        free for the work to start at all. The `wanted` spans are about to be read, so they go last.
        """
        released = []
        if (lacking := self._sessions.spare(new_blocks)) and self._spans:
            for span_id, span in list(self._spans.items()):
                if lacking > 0 and span_id not in wanted and span.session not in self._sessions:
                    lacking -= self.release(span_id)
                    released.append(span_id)
        if self._pool.get_num_free_blocks() < free_blocks:
            for span_id in sorted(self._spans, key=wanted.__contains__):
                if self._pool.get_num_free_blocks() < free_blocks:
                    self.release(span_id)
                    released.append(span_id)
        if released:
            self._sessions.spare(new_blocks)
        return released
