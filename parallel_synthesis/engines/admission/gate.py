"""What one question has in place of the backend: its requests go through when the scheduler has room for them."""

import time
from collections.abc import Callable
from dataclasses import replace

from parallel_synthesis.engines.admission.footprint import Footprint, Session
from parallel_synthesis.engines.admission.ledger import padded, prefix_chunks
from parallel_synthesis.engines.admission.scheduler import Scheduler
from parallel_synthesis.engines.backend import Generator, TokenRequest, TokenResult

_SPLICED = -1


class Gate:
    def __init__(
        self,
        backend: Generator,
        scheduler: Scheduler,
        question: Footprint,
        end_turn: Callable[[], object] | None = None,
    ) -> None:
        """`end_turn` is called at the first token of an urgent request."""
        self._end_turn = end_turn
        self.gains_from_staging = backend.gains_from_staging
        self._backend, self._scheduler, self._question = backend, scheduler, question

    async def generate(self, request: TokenRequest) -> TokenResult:
        scheduler, question, name = self._scheduler, self._question, request.session
        session = question.sessions.setdefault(name, Session(name))
        scope = request.lora, name if request.spliced_tokens else None
        prefix = prefix_chunks([_SPLICED] * request.spliced_tokens + list(request.token_ids), scope)
        unseen = question.unseen_tokens(request, prefix)
        longest = request.sampling.max_new_tokens
        if scheduler.pool.is_paged:
            reply = min(scheduler.demand.reply.value(unknown=longest), longest)
            chunks = padded(prefix, request.num_tokens + round(reply), name)
        else:
            chunks = padded((), request.num_tokens + longest, name)
        if request.urgent and not request.mends:
            request = replace(request, on_first_token=self._end_turn)
        asked = time.perf_counter()
        try:
            await scheduler.wait_for_room(question, session, chunks, urgent=request.urgent)
            waited_sec = time.perf_counter() - asked
            result = await self._backend.generate(request)
            output = result.sampled_ids[:-1]
            result.waited_sec, result.pool_use = waited_sec, scheduler.pool_use
            result.recomputed_tokens = max(result.prefilled_tokens - unseen, 0)
            session.token_ids = [*request.token_ids, *output]
            if scheduler.pool.is_paged:
                chunks = padded(prefix, request.num_tokens + len(output), name)
            if longest:  # a prefill says nothing about replies
                scheduler.demand.reply.add(len(output))
            if result.handle:
                if request.extends:
                    question.spans.pop(request.extends, None)
                computed = request.num_tokens + len(output)
                question.spans[result.handle] = sum(len(run[: max(computed - run.start, 0)]) for run in request.keep)
            return result
        finally:
            scheduler.finish_request(question, session, chunks)

    def end_session(self, session: str) -> None:
        self._scheduler.end_session(self._question, session)
