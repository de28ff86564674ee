"""The caches of conversations, within a budget, and the reuse of their prefixes."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import torch

from parallel_synthesis.engines.backend import shared_length
from parallel_synthesis.engines.model_files import ModelFiles
from parallel_synthesis.kv import buffers

# Ended conversations that stay for their prefixes: the system prompt, and a question's shared prompt.
_SPARE_CACHES = 4
_HEADROOM_TOKENS = 256


@dataclass(eq=False)
class Cache:
    scope: Hashable
    """Caches agree on equal tokens only within a scope: the same LoRA, the same spliced spans."""
    tensor: torch.Tensor
    token_ids: list[int]
    """The tokens whose keys and values are in place."""
    capacity: int
    """Tokens that the budget holds for it. The tensor grows to that only if need be, since most replies are short."""
    in_use: bool = True

    def make_room(self, num_tokens: int) -> None:
        if num_tokens > self.tensor.shape[3]:
            old, shape = self.tensor, list(self.tensor.shape)
            shape[3] = _slots_for(num_tokens, self.capacity)
            self.tensor = buffers.empty(shape, old.dtype, old.device)
            self.tensor[:, :, :, : len(self.token_ids)] = old[:, :, :, : len(self.token_ids)]


def _slots_for(num_tokens: int, capacity: int) -> int:
    return min(num_tokens + max(num_tokens // 4, _HEADROOM_TOKENS), capacity)


def _reusable(cache: Cache, token_ids: Sequence[int]) -> int:
    """The last token is left out, since its logits are needed."""
    return min(shared_length(cache.token_ids, token_ids), len(token_ids) - 1)


class CachePool:
    def __init__(self, model: ModelFiles, budget_tokens: int, host: buffers.HostArena) -> None:
        self._model, self._host = model, host
        self._budget = budget_tokens
        self._open: dict[str, Cache] = {}
        self._spare: list[Cache] = []
        self._offloaded: dict[str, Cache] = {}

    @property
    def open_tokens(self) -> int:
        return sum(cache.capacity for cache in (*self._open.values(), *self._offloaded.values()))

    def best_prefix(self, scope: Hashable, token_ids: Sequence[int]) -> tuple[Cache | None, int]:
        """The cache that holds the most of these tokens."""
        matches = [(cache, _reusable(cache, token_ids)) for cache in self._caches() if cache.scope == scope]
        return max(matches, key=lambda match: match[1], default=(None, 0))

    def take(self, session: str, scope: Hashable, token_ids: Sequence[int], capacity: int) -> Cache | None:
        """A cache for the session with every reusable token in place, or None until memory frees up."""
        source, reused = self.best_prefix(scope, token_ids)
        if (parked := self._offloaded.get(session)) and parked.scope == scope:
            source, reused = max((source, reused), (parked, _reusable(parked, token_ids)), key=lambda match: match[1])
        own = self._open.get(session)
        if not (own and own.capacity >= capacity) and not self._make_room(session, capacity):
            return None
        if own and own is source:
            del own.token_ids[reused:]
            own.capacity, own.in_use = max(own.capacity, capacity), True
            own.make_room(len(token_ids))
        else:
            model = self._model
            tensor = buffers.empty(model.kv_shape(_slots_for(len(token_ids), capacity)), model.dtype, model.device)
            if source:
                tensor[:, :, :, :reused] = source.tensor[:, :, :, :reused]
            own = Cache(scope, tensor, list(token_ids[:reused]), capacity)
        self._offloaded.pop(session, None)
        self._open[session] = own
        return own

    def offload(self, session: str) -> None:
        """With no host memory to spare, the cache is dropped, and its tokens are prefilled again."""
        if cache := self._open.pop(session, None):
            if not cache.tensor.is_cpu:
                if (copy := self.copy_to_host([cache.tensor[:, :, :, : len(cache.token_ids)]])) is None:
                    return
                cache.tensor = copy
            self._offloaded[session] = cache

    def copy_to_host(self, parts: Sequence[torch.Tensor]) -> torch.Tensor | None:
        """Stretches of a cache, end to end. None if there is no memory for them."""
        try:
            copy = self._host.empty(self._model.kv_shape(sum(part.shape[3] for part in parts)), self._model.dtype)
            if parts[0].is_cpu:
                return torch.cat(list(parts), dim=3, out=copy)
            for number, layer in enumerate(copy):  # so that the device never holds a second copy of all layers
                layer.copy_(torch.cat([part[number] for part in parts], dim=2))
            return copy
        except Exception as error:
            if not buffers.is_out_of_memory(error):
                raise
            return None

    def end_session(self, session: str, *, reusable: bool) -> None:
        self._offloaded.pop(session, None)
        if (cache := self._open.pop(session, None)) and reusable:
            self._spare = [*self._spare, cache][-_SPARE_CACHES:]

    def drop_spare(self) -> None:
        self._spare.clear()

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
