"""The interface that vLLM and transformers each implement: generate from token ids, and keep parts of the cache."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from parallel_synthesis.engines.protocol import Sampling
from parallel_synthesis.kv.lora import Lora
from parallel_synthesis.kv.splice import SpanTransform


@dataclass(frozen=True)
class Piece:
    """The last `transform.placement.num_tokens` tokens of a kept span, and where they go."""

    handle: object
    transform: SpanTransform


@dataclass(frozen=True)
class TokenRequest:
    session: str
    """The same for all turns of a conversation."""
    token_ids: Sequence[int]
    sampling: Sampling
    pieces: Sequence[Piece] = ()
    """Caches that go in front of `token_ids`."""
    keep: tuple[range, ...] = ()
    """Positions whose cache is handed back, as far as the output reaches."""
    lora: Lora | None = None
    urgent: bool = False

    @property
    def spliced_tokens(self) -> int:
        return sum(piece.transform.placement.num_tokens for piece in self.pieces)

    @property
    def max_sampled(self) -> int:
        """The last token sampled has no cache yet, so one more is sampled and the last is always dropped."""
        return self.sampling.max_new_tokens + 1


@dataclass
class TokenResult:
    sampled_ids: list[int]
    """The output, then the stop token or the one past the limit."""
    prefilled_tokens: int
    first_token_at: float
    prepare_sec: float = 0.0
    handle: object = None
    logprobs: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Usage:
    """What an engine holds for work in progress. All zero when it is idle."""

    cache_tokens: int
    spans: int


class Backend(Protocol):
    gains_from_staging: bool
    """Whether spans are slow enough to move that doing so early is worth a request."""

    async def generate(self, request: TokenRequest) -> TokenResult: ...

    def end_session(self, session: str) -> None: ...

    async def usage(self) -> Usage: ...

    async def close(self) -> None: ...
