"""The memory that one question holds, and what a usual question is found to want."""

import asyncio
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from parallel_synthesis.engines.admission.ledger import CHUNK_TOKENS, Chunks, Ledger
from parallel_synthesis.engines.backend import TokenRequest, shared_length
from parallel_synthesis.engines.clock import Clock


@dataclass(eq=False)
class Session:
    """One conversation's cache."""

    name: str
    chunks: Chunks = frozenset()
    """What it needs in the pool, with room for the reply while it has a request."""
    token_ids: list[int] = field(default_factory=list)
    """Those that have been computed."""
    go_ahead: asyncio.Future[None] | None = None
    """Set while it has a request, and done once that may run."""
    host_tokens: int = 0

    @property
    def is_generating(self) -> bool:
        return self.go_ahead is not None and self.go_ahead.done()


@dataclass(eq=False)
class Footprint:
    clock: Clock
    is_paused: bool = False
    is_urgent: bool = False
    """Its synthesizer has begun, so it is about to give all its memory back."""
    sessions: dict[str, Session] = field(default_factory=dict)
    ledger: Ledger = field(default_factory=Ledger)
    spans: WeakKeyDictionary[object, int] = field(default_factory=WeakKeyDictionary)
    most_tokens: int = 0
    """Spans included."""
    most_span_tokens: int = 0
    _computed: set[int] = field(default_factory=set)

    @property
    def host_tokens(self) -> int:
        return sum(self.spans.values()) + sum(session.host_tokens for session in self.sessions.values())

    def note_peak(self) -> None:
        span_tokens = sum(self.spans.values())
        self.most_span_tokens = max(self.most_span_tokens, span_tokens)
        self.most_tokens = max(self.most_tokens, self.ledger.tokens + span_tokens)

    def unseen_tokens(self, request: TokenRequest, prefix: list[int]) -> int:
        """How much of the prompt none of the question's agents has asked for before. `prefix` names its chunks."""
        own = request.spliced_tokens + shared_length(self.sessions[request.session].token_ids, request.token_ids)
        shared = sum(chunk in self._computed for chunk in prefix) * CHUNK_TOKENS
        self._computed.update(prefix)
        return request.num_tokens - max(own, shared)


@dataclass
class Mean:
    total: float = 0.0
    count: int = 0

    def add(self, value: float) -> None:
        self.total, self.count = self.total + value, self.count + 1

    def value(self, unknown: float) -> float:
        return self.total / self.count if self.count else unknown


@dataclass
class Demand:
    """In tokens, learnt from the questions so far."""

    peak: Mean
    """The most that a finished question held, spans included."""
    spans: Mean = field(default_factory=Mean)
    """The same, of spans alone."""
    size: Mean = field(default_factory=Mean)
    """What a question needs in the pool, over all its requests. Questions are seldom at their peaks together."""
    reply: Mean = field(default_factory=Mean)
