"""The caches of conversations, within a budget, and the reuse of their prefixes."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, count
from operator import ne

import torch

from parallel_synthesis.engines import buffers
from parallel_synthesis.engines.model_files import ModelFiles

# Ended conversations that stay for their prefixes: the system prompt, and a question's shared prompt.
_SPARE_CACHES = 4


@dataclass(eq=False)
class Cache:
    scope: Hashable
    """Caches agree on equal tokens only within a scope: the same LoRA, the same spliced spans."""
    tensor: torch.Tensor
    token_ids: list[int]
    """The tokens whose keys and values are in place."""
    in_use: bool = True

    @property
    def capacity(self) -> int:
        return self.tensor.shape[3]


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    return next(compress(count(), map(ne, first, second)), min(len(first), len(second)))


class CachePool:
    def __init__(self, model: ModelFiles, budget_tokens: int) -> None:
        self._model = model
        self._budget = budget_tokens
        self._open: dict[str, Cache] = {}
        self._spare: list[Cache] = []

    @property
    def open_tokens(self) -> int:
        return sum(cache.capacity for cache in self._open.values())

    def best_prefix(self, scope: Hashable, token_ids: Sequence[int]) -> tuple[Cache | None, int]:
        """The cache that holds the most of these tokens. The last is left out, since its logits are needed."""
        matches = [
            (cache, min(shared_length(cache.token_ids, token_ids), len(token_ids) - 1))
            for cache in self._caches()
            if cache.scope == scope
        ]
        return max(matches, key=lambda match: match[1], default=(None, 0))

    def take(self, session: str, scope: Hashable, token_ids: Sequence[int], capacity: int) -> Cache | None:
        """A cache for the session with every reusable token in place, or None until memory frees up."""
        source, reused = self.best_prefix(scope, token_ids)
        own = self._open.get(session)
        if own and own.capacity >= capacity and own is source:
            del own.token_ids[reused:]
            own.in_use = True
            return own
        if not self._make_room(session, capacity):
            return None
        model = self._model
        tensor = buffers.empty(model.kv_shape(capacity), model.dtype, model.device)
        if source:
            tensor[:, :, :, :reused] = source.tensor[:, :, :, :reused]
        self._open[session] = Cache(scope, tensor, list(token_ids[:reused]))
        return self._open[session]

    def end_session(self, session: str, *, reusable: bool) -> None:
        if (cache := self._open.pop(session, None)) and reusable:
            self._spare = [*self._spare, cache][-_SPARE_CACHES:]

    def _caches(self) -> Iterator[Cache]:
        yield from self._open.values()
        yield from self._spare

    def _make_room(self, session: str, capacity: int) -> bool:
        busy = sum(cache.capacity for cache in self._open.values() if cache.in_use)
        if busy and busy + capacity > self._budget:
            return False
        self._open.pop(session, None)
        # A conversation that loses its cache while it waits for a tool is prefilled again.
        waiting = [name for name, cache in self._open.items() if not cache.in_use]
        while sum(cache.capacity for cache in self._caches()) + capacity > self._budget:
            if self._spare:
                self._spare.pop(0)
            elif waiting:
                del self._open[waiting.pop()]
            else:
                break
        return True
