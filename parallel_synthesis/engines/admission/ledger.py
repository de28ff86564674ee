"""Counts cached tokens so that a prefix which several conversations share is counted once."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

CHUNK_TOKENS = 32
Chunks = frozenset[int]


def prefix_chunks(token_ids: Sequence[int], scope: Hashable) -> list[int]:
    """A name for each whole chunk. Like its cache, it depends on the scope and on all the tokens before it."""
    names = [hash(scope)]
    for stop in range(CHUNK_TOKENS, len(token_ids) + 1, CHUNK_TOKENS):
        names.append(hash((names[-1], *token_ids[stop - CHUNK_TOKENS : stop])))
    return names[1:]


def padded(prefix: Sequence[int], num_tokens: int, owner: str) -> Chunks:
    """The prefix, and chunks of the owner's own up to that many tokens."""
    own = range(len(prefix), math.ceil(num_tokens / CHUNK_TOKENS))
    return frozenset([*prefix, *(hash((owner, place)) for place in own)])


class Ledger:
    def __init__(self) -> None:
        self._by_owner: dict[str, Chunks] = {}
        self._holders: Counter[int] = Counter()

    def __contains__(self, owner: str) -> bool:
        return owner in self._by_owner

    @property
    def tokens(self) -> int:
        return len(self._holders) * CHUNK_TOKENS

    def tokens_with(self, owner: str, chunks: Chunks) -> int:
        """What `tokens` would be after `put`."""
        before = self._by_owner.get(owner, frozenset())
        gained = sum(chunk not in self._holders for chunk in chunks - before)
        lost = sum(self._holders[chunk] == 1 for chunk in before - chunks)
        return self.tokens + (gained - lost) * CHUNK_TOKENS

    def put(self, owner: str, chunks: Chunks) -> None:
        """In place of what the owner held."""
        before = self._by_owner.get(owner, frozenset())
        self._by_owner[owner] = chunks
        self._holders.update(chunks - before)
        for chunk in before - chunks:
            self._holders[chunk] -= 1
            if not self._holders[chunk]:
                del self._holders[chunk]

    def remove(self, owner: str) -> None:
        self.put(owner, frozenset())
        del self._by_owner[owner]
