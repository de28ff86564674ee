"""Continuous batching: each step advances every running sequence, of whichever question."""

import time
from collections.abc import Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any
from weakref import WeakSet

import torch

from parallel_synthesis.engines import buffers
from parallel_synthesis.engines.backend import TokenRequest, TokenResult, Usage
from parallel_synthesis.engines.hf.attention import BufferedSegment
from parallel_synthesis.engines.hf.cache_pool import Cache, CachePool, shared_length
from parallel_synthesis.engines.hf.row_lora import RowLora
from parallel_synthesis.engines.hf.sampler import sample
from parallel_synthesis.engines.model_files import ModelFiles
from parallel_synthesis.kv.lora import Lora
from parallel_synthesis.kv.splice import SpanMap

_SPLICED = -1  # stands in `token_ids` for a slot that a span fills
_WORTH_WAITING_TOKENS = 8


@dataclass(eq=False)
class KeptSpan:
    tensor: torch.Tensor


@dataclass(eq=False)
class Job:
    request: TokenRequest
    future: Future[TokenResult] = field(default_factory=Future)
    cache: Cache = field(init=False)

    def __post_init__(self) -> None:
        self.token_ids = [_SPLICED] * self.request.spliced_tokens + list(self.request.token_ids)
        self.generator = torch.Generator().manual_seed(self.request.sampling.seed)
        self.result = TokenResult([], 0, 0.0)

    @property
    def scope(self) -> Hashable:
        return self.request.lora, self.request.session if self.request.pieces else None

    @property
    def pending(self) -> list[int]:
        return self.token_ids[len(self.cache.token_ids) :]


class Batcher:
    """Not thread-safe: one thread owns it."""

    def __init__(self, model: ModelFiles, network: Any, budget_tokens: int) -> None:
        self._model = model
        self._network = network
        self._pool = CachePool(model, budget_tokens)
        self._prefill_tokens_a_step = 512 if model.device.type == "cpu" else 2048
        self._loras: dict[Lora, RowLora] = {}
        self._spans: WeakSet[KeptSpan] = WeakSet()
        self._spliced_sessions: set[str] = set()
        self._waiting: list[Job] = []
        self._running: list[Job] = []

    @property
    def jobs(self) -> list[Job]:
        return self._running + self._waiting

    def add(self, job: Job) -> None:
        self._waiting.append(job)
        self._waiting.sort(key=lambda job: not job.request.urgent)

    def end_session(self, session: str) -> None:
        self._retire([job for job in self.jobs if job.request.session == session])
        self._pool.end_session(session, reusable=session not in self._spliced_sessions)
        self._spliced_sessions.discard(session)

    def usage(self) -> Usage:
        return Usage(self._pool.open_tokens, len(self._spans))

    def fail_running(self, error: Exception) -> None:
        failed = list(self._running or self._waiting[:1])
        self._retire(failed)
        for job in failed:
            if job.future.set_running_or_notify_cancel():
                job.future.set_exception(error)

    def step(self) -> None:
        self._retire([job for job in self.jobs if job.future.cancelled()])
        self._admit()
        if batch := self._pick_batch():
            logits = self._forward(batch)
            for job, row in zip(batch, logits, strict=True):
                if not job.pending:
                    self._advance(job, row)

    def _admit(self) -> None:
        for job in list(self._waiting):
            if self._shares_an_unfinished_prefill(job):
                continue
            capacity = len(job.token_ids) + job.request.sampling.max_new_tokens
            cache = self._pool.take(job.request.session, job.scope, job.token_ids, capacity)
            if cache is None:
                return
            job.cache = cache
            self._waiting.remove(job)
            self._running.append(job)
            if len(cache.token_ids) < job.request.spliced_tokens:
                self._splice(job)
            job.result.prefilled_tokens = len(job.pending)

    def _shares_an_unfinished_prefill(self, job: Job) -> bool:
        """If so, waiting for it means that the shared prompt is computed once."""
        others = [other for other in self._running if other.scope == job.scope and not other.result.sampled_ids]
        if not others:
            return False
        _, ready = self._pool.best_prefix(job.scope, job.token_ids)
        return any(shared_length(other.token_ids, job.token_ids) > ready + _WORTH_WAITING_TOKENS for other in others)

    def _splice(self, job: Job) -> None:
        began = time.perf_counter()
        self._spliced_sessions.add(job.request.session)
        for piece in job.request.pieces:
            assert isinstance(piece.handle, KeptSpan)
            placement = piece.move.placement
            span_map = SpanMap(piece.move, self._model.rotary, self._model.device)
            source = piece.handle.tensor[:, :, :, -placement.num_tokens :]
            target = job.cache.tensor[:, :, :, placement.slot : placement.slot + placement.num_tokens]
            for layers in span_map.groups(source):
                span_map.apply(source, layers, out=target[layers])
        job.cache.token_ids = [_SPLICED] * job.request.spliced_tokens
        if self._model.device.type == "cuda":
            torch.cuda.synchronize(self._model.device)
        job.result.prepare_sec = time.perf_counter() - began

    def _pick_batch(self) -> dict[Job, list[int]]:
        """Every sequence that is decoding, and as much prefill as a step takes; urgent ones first."""
        allowance = self._prefill_tokens_a_step
        batch = {}
        for job in sorted(self._running, key=lambda job: not job.request.urgent):
            pending = job.pending
            if len(pending) > 1:
                pending = pending[:allowance]
                allowance -= len(pending)
            if pending:
                batch[job] = pending
        # Rows of one LoRA must be neighbours.
        return dict(sorted(batch.items(), key=lambda item: id(item[0].request.lora)))

    def _forward(self, batch: dict[Job, list[int]]) -> torch.Tensor:
        """Computes the batch's tokens, and returns the logits after each sequence's last one."""
        token_ids: list[int] = []
        positions: list[int] = []
        segments = {}
        for job, tokens in batch.items():
            done = len(job.cache.token_ids)
            job.cache.make_room(done + len(tokens))
            rows = slice(len(token_ids), len(token_ids) + len(tokens))
            segments[job] = BufferedSegment(rows, done + len(tokens), job.cache.tensor)
            token_ids += tokens
            positions += range(done, done + len(tokens))
        self._switch_loras(segments)
        device = self._model.device
        logits = self._network(
            input_ids=torch.tensor([token_ids], device=device),
            position_ids=torch.tensor([positions], device=device),
            logits_to_keep=torch.tensor([segment.rows.stop - 1 for segment in segments.values()], device=device),
            use_cache=False,
            segments=list(segments.values()),
        ).logits[0]
        for job, tokens in batch.items():
            job.cache.token_ids += tokens
        return logits

    def _switch_loras(self, segments: dict[Job, BufferedSegment]) -> None:
        for row_lora in self._loras.values():
            row_lora.rows = None
        for lora, group in groupby(segments, key=lambda job: job.request.lora):
            if lora is None:
                continue
            if lora not in self._loras:
                self._loras[lora] = RowLora(self._network, lora, self._model.device, self._model.dtype)
            jobs = list(group)
            self._loras[lora].rows = slice(segments[jobs[0]].rows.start, segments[jobs[-1]].rows.stop)

    def _advance(self, job: Job, logits: torch.Tensor) -> None:
        sampling, result = job.request.sampling, job.result
        token = sample(logits, sampling, self._model.top_k, job.generator)
        if not result.sampled_ids:
            result.first_token_at = time.perf_counter()
        if sampling.logprobs:
            result.logprobs.append(float(logits.float().log_softmax(-1)[token]))
        result.sampled_ids.append(token)
        job.token_ids.append(token)
        stopped = token in self._model.stop_ids and not sampling.ignore_eos
        if stopped or len(result.sampled_ids) == job.request.max_sampled:
            self._finish(job)

    def _finish(self, job: Job) -> None:
        if job.request.keep:
            computed = job.cache.tensor[:, :, :, : len(job.cache.token_ids)]
            runs = [computed[:, :, :, run.start : run.stop] for run in job.request.keep]
            shape = self._model.kv_shape(sum(run.shape[3] for run in runs))
            span = KeptSpan(torch.cat(runs, dim=3, out=buffers.empty(shape, computed.dtype, computed.device)))
            self._spans.add(span)
            job.result.handle = span
        self._retire([job])
        if job.future.set_running_or_notify_cancel():
            job.future.set_result(job.result)

    def _retire(self, jobs: list[Job]) -> None:
        for job in jobs:
            if job in self._running:
                self._running.remove(job)
                job.cache.in_use = False
            else:
                self._waiting.remove(job)
