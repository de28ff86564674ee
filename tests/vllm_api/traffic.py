"""Seeded questions through vLLM's own engine core, a step at a time, with every token checked against the tag model."""

import random
from collections import Counter
from dataclasses import dataclass, field

from vllm import SamplingParams
from vllm.v1.request import Request

from parallel_synthesis.engines.vllm.transfer import News, PieceOrder, Receipt, Transfer
from parallel_synthesis.kv.layout import SpanShape, lay_out
from parallel_synthesis.kv.mapper import IDENTITY
from tests.vllm_api import tags

PATIENCE = 200
"""Steps with no token sampled, after which the engine counts as stuck."""


@dataclass
class Turn:
    """One request, and what must come of it."""

    name: str
    prompt: list[int]
    expected: list[int]
    held: list[int]
    sampled: list[int] = field(default_factory=list)
    ended: bool = False
    aborted: bool = False


class Traffic:
    def __init__(self, core, seed):
        self.core = core
        self.random = random.Random(seed)
        self.counts = Counter()
        self.turns = {}
        self.prepare_secs = []
        self.news = News()
        self._prefix = f"seed{seed}"

    def run(self, num_questions, at_once):
        waiting = [self._question(f"{self._prefix}-q{number}") for number in range(num_questions)]
        active, idle_steps = [], 0
        while waiting or active or self.news.ended or self.core.scheduler.has_requests() or self.core.batch_queue:
            if waiting and len(active) < at_once:
                active.append(waiting.pop())
            if not (waiting or active or self.turns) and self.news.ended:
                self._send(f"{self._prefix}-last", [3], session="")
            active = [question for question in active if next(question, False)]
            if self.turns and self.random.random() < 0.03:
                self._abort(self.random.choice(list(self.turns.values())))
            idle_steps = 0 if self._step() else idle_steps + 1
            assert idle_steps < PATIENCE, f"deadlock, with {list(self.turns)} unfinished"

    def _question(self, name):
        """Two turns of workers, then two of a synthesizer, some offloaded between. Yields for as long as it waits."""
        task = self._tokens(10, 50)
        firsts = [self._send(f"{name}-f{n}", task + self._tokens(1, 20), f"{name}-{n}") for n in range(3)]
        yield from self._wait(firsts)
        yield from self._pause([f"{name}-{n}" for n in range(3)])
        # A conversation may go on from any point of its history, as when old results are evicted.
        prompts = [(turn.prompt + turn.sampled)[: self.random.randint(30, 120)] + self._tokens(1, 5) for turn in firsts]
        workers = [self._send(f"{name}-w{n}", prompts[n], f"{name}-{n}", keep=True) for n in range(3)]
        yield from self._wait(workers)
        useful = [turn for turn in workers if not turn.aborted and len(turn.sampled) > 1]
        if useful and self.random.random() < 0.9:  # otherwise the spans are freed before a rank has heard of them
            prompt = self._tokens(1, 30)
            for number in range(2):  # the second finds the spans in the prefix cache, or some of them, or none
                turn = self._send(f"{name}-s{number}", prompt, name, spans=useful, salt=name)
                yield from self._wait([turn])
                yield from self._pause([name])
                prompt = prompt + turn.sampled + self._tokens(1, 10)
        self.news.freed.update(turn.name for turn in workers)
        self.news.ended.update([name, *(f"{name}-{n}" for n in range(3))])

    def _pause(self, sessions):
        if self.random.random() < 0.6:
            self.news.offloaded.update(sessions)
            yield from [True] * self.random.randint(0, 80)

    def _wait(self, turns):
        while not all(turn.ended for turn in turns):
            yield True

    def _tokens(self, fewest, most):
        return [self.random.randrange(3, 40_000) for _ in range(self.random.randint(fewest, most))]

    def _send(self, name, prompt, session, keep=False, spans=(), salt=None):
        max_tokens = self.random.randint(2, 60)
        shapes = [SpanShape.between(len(span.prompt), len(span.held)) for span in spans]
        news, self.news = self.news, News()
        transfer = Transfer(
            session=session,
            news=news,
            pieces=[
                PieceOrder(part_ids=[span.name], placement=place, coefficients=[IDENTITY])
                for span, place in zip(spans, lay_out(shapes), strict=True)
            ],
            keep_as=name if keep else None,
            keep=[(len(prompt), len(prompt) + max_tokens - 1)] if keep else [],
        )
        spliced = [tag for span in spans for tag in span.held[len(span.prompt) :]]
        sampling = SamplingParams(
            max_tokens=max_tokens,
            stop_token_ids=[tags.EOS],
            extra_args={"kv_transfer_params": transfer.model_dump(mode="json")},
        )
        self.counts["requests"] += 1
        request = Request(
            name,
            [0] * len(spliced) + prompt,
            sampling,
            None,
            arrival_time=float(self.counts["requests"]),
            cache_salt=salt,
            priority=self.random.randrange(2),  # synthesizers too are to lose their blocks
            block_hasher=self.core.request_block_hasher,
        )
        self.core.add_request(request)
        self.turns[name] = Turn(name, prompt, *tags.generate(spliced, prompt, max_tokens))
        return self.turns[name]

    def _abort(self, turn):
        self.core.abort_requests([turn.name])
        turn.ended = turn.aborted = True
        del self.turns[turn.name]
        self.counts["aborts"] += 1

    def _step(self):
        """Returns whether any request got further."""
        in_flight = len(self.core.batch_queue)
        by_client, ran = self.core.step_fn()
        self.counts["overlapped steps"] += bool(in_flight and ran)
        outputs = [output for batch in (by_client or {}).values() for output in batch.outputs]
        for output in outputs:
            turn = self.turns[output.request_id]
            turn.sampled += map(int, output.new_token_ids)
            assert turn.sampled == turn.expected[: len(turn.sampled)], f"wrong slot in {turn.name}"
            if output.finished:
                assert turn.sampled == turn.expected, f"{turn.name} ended early, with {output.finish_reason}"
                role = "synthesizer" if "-s" in turn.name else "worker"
                receipt = Receipt.model_validate(output.kv_transfer_params)
                self.counts[f"{role} preemptions"] += receipt.preemptions
                self.prepare_secs.append(receipt.prepare_sec)
                turn.ended = True
                del self.turns[turn.name]
        return bool(outputs)
