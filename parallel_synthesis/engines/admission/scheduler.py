"""Decides which questions hold the pool. The oldest come first, so each one's turn comes.

An agent that waits for a tool has no request in the engine, which would evict its cache for any other. So the
questions that run must fit the pool together, and the rest wait whole, with their caches in host memory.
"""

import asyncio
from collections import deque
from collections.abc import Iterator

from parallel_synthesis.engines.admission.footprint import Demand, Footprint, Mean, Session
from parallel_synthesis.engines.admission.ledger import Chunks, Ledger
from parallel_synthesis.engines.backend import Backend

# Shares of the pool. The room above them is for replies that are longer than usual, and for those that a paused
# question is still finishing. The gap between them keeps a question from being paused as soon as it has resumed.
_START_UP_TO, _PAUSE_ABOVE = 0.85, 0.95


class Scheduler:
    def __init__(self, backend: Backend, host_tokens: int, context_length: int) -> None:
        """`host_tokens` is the room for spans and for paused questions."""
        self.pool = backend.pool
        # Until questions have finished, each is taken to fill one context.
        self.demand = Demand(peak=Mean(context_length, 1))
        self._backend = backend
        self._host_tokens = host_tokens
        self._queue: deque[tuple[Footprint, asyncio.Future[None]]] = deque()
        self._questions: list[Footprint] = []
        self._wanted = Ledger()
        """By the questions that run."""
        self._resident = Ledger()

    @property
    def pool_use(self) -> float:
        return min(self._resident.tokens / self.pool.tokens, 1.0)

    async def enter(self, question: Footprint) -> None:
        """`leave` must follow, even if this is cancelled."""
        admitted = asyncio.get_running_loop().create_future()
        self._queue.append((question, admitted))
        self._settle()
        await admitted

    def leave(self, question: Footprint) -> None:
        if question in self._questions:
            self._questions.remove(question)
        if question.most_tokens:
            self.demand.peak.add(question.most_tokens)
            self.demand.spans.add(question.most_span_tokens)
        for name in list(question.sessions):
            self._forget(question, name)
        self._settle()

    async def wait_for_room(self, question: Footprint, session: Session, chunks: Chunks, *, urgent: bool) -> None:
        """`finish_request` must follow, even if this is cancelled."""
        session.go_ahead = asyncio.get_running_loop().create_future()
        self._resize(question, session, chunks)
        self.demand.size.add(question.ledger.tokens)
        question.is_urgent |= urgent
        if urgent and question.is_paused:
            self._resume(question)
        self._settle()
        await session.go_ahead

    def finish_request(self, question: Footprint, session: Session, chunks: Chunks) -> None:
        session.go_ahead = None
        if session.name not in question.sessions:  # it was ended while its request was being cancelled
            return
        self._resize(question, session, chunks)
        if session.name in self._resident:
            self._resident.put(session.name, chunks)
        self._settle()

    def end_session(self, question: Footprint, name: str) -> None:
        self._forget(question, name)
        self._settle()

    def _settle(self) -> None:
        running = [question for question in self._by_rank() if not question.is_paused]
        while len(running) > 1 and self._wanted.tokens > _PAUSE_ABOVE * self.pool.tokens:
            self._pause(running.pop())
        self._start_questions()
        for question in self._questions:
            for session in self._evictable(question) if question.is_paused else ():
                self._evict(session)
        self._start_requests()

    def _by_rank(self) -> list[Footprint]:
        return sorted(self._questions, key=lambda question: not question.is_urgent)

    # Questions.

    def _start_questions(self) -> None:
        for question in self._by_rank():
            if question.is_paused:
                if not self._fits_the_pool(question):
                    return
                self._resume(question)
        while self._queue:
            question, admitted = self._queue[0]
            if not admitted.cancelled():
                if not (self._fits_the_pool(question) and self._fits_at_its_peak(question)):
                    return
                self._questions.append(question)
                admitted.set_result(None)
            self._queue.popleft()

    def _fits_the_pool(self, candidate: Footprint) -> bool:
        """Beside the questions that run, once all that are still small have grown to the usual size."""
        sizes = [question.ledger.tokens for question in self._questions if not question.is_paused]
        usual = self.demand.size.value(unknown=self.pool.tokens)
        growth = sum(max(usual - size, 0) for size in sizes)
        wanted = self._wanted.tokens + growth + max(usual, candidate.ledger.tokens)
        return not sizes or wanted <= _START_UP_TO * self.pool.tokens

    def _fits_at_its_peak(self, candidate: Footprint) -> bool:
        """So that no pause costs a cache: host memory has room for the spans, and for what will not fit the pool."""
        questions, peak, spans = [*self._questions, candidate], self.demand.peak.value(0), self.demand.spans.value(0)
        room = self.pool.tokens + (self._host_tokens if self.pool.offloads else 0)
        return not self._questions or (
            sum(max(question.most_tokens, peak) for question in questions) <= room
            and sum(max(question.most_span_tokens, spans) for question in questions) <= self._host_tokens
        )

    def _pause(self, question: Footprint) -> None:
        question.is_paused = True
        for name in question.sessions:
            self._wanted.remove(name)
        question.clock.stop()

    def _resume(self, question: Footprint) -> None:
        question.is_paused = False
        for session in question.sessions.values():
            self._wanted.put(session.name, session.chunks)
        question.clock.start()

    # Their conversations.

    def _start_requests(self) -> None:
        for question in self._by_rank():
            for session in () if question.is_paused else question.sessions.values():
                if session.go_ahead and not session.go_ahead.done():
                    if not self._make_room(question, session):
                        return
                    self._resident.put(session.name, session.chunks)
                    session.host_tokens = 0
                    session.go_ahead.set_result(None)

    def _make_room(self, question: Footprint, session: Session) -> bool:
        """False if the request should wait for a reply to end."""

        def fits() -> bool:
            return self._resident.tokens_with(session.name, session.chunks) <= self.pool.tokens

        if self._wanted.tokens > self.pool.tokens:  # one question alone is too large, so its agents take turns
            for other in self._evictable(question):
                if other is not session and not fits():
                    self._evict(other)
        return fits() or not any(other.is_generating for each in self._questions for other in each.sessions.values())

    def _evictable(self, question: Footprint) -> Iterator[Session]:
        return (each for each in question.sessions.values() if each.name in self._resident and not each.is_generating)

    def _evict(self, session: Session) -> None:
        self._resident.remove(session.name)
        num_tokens, held = len(session.token_ids), sum(question.host_tokens for question in self._questions)
        if self.pool.offloads and held + num_tokens <= self._host_tokens:
            session.host_tokens = num_tokens
            self._backend.offload(session.name)
        else:
            self._backend.end_session(session.name)

    def _resize(self, question: Footprint, session: Session, chunks: Chunks) -> None:
        session.chunks = chunks
        question.ledger.put(session.name, chunks)
        question.note_peak()
        if not question.is_paused:
            self._wanted.put(session.name, chunks)

    def _forget(self, question: Footprint, name: str) -> None:
        question.sessions.pop(name, None)
        for ledger in (question.ledger, self._wanted, self._resident):
            ledger.remove(name)
        self._backend.end_session(name)
