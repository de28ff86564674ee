"""The vLLM backend: token requests to the async engine, with spans moved by our connector."""

import asyncio
import time
import uuid
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import Any

from parallel_synthesis.engines.backend import TokenRequest, TokenResult, Usage
from parallel_synthesis.engines.model_files import ModelFiles
from parallel_synthesis.engines.protocol import Sampling
from parallel_synthesis.engines.settings import EngineSettings
from parallel_synthesis.engines.vllm.startup import fitted_context, start_vllm
from parallel_synthesis.engines.vllm.transfer import PieceOrder, Receipt, Transfer
from parallel_synthesis.errors import EngineDead, GenerationError, UserError, describe
from parallel_synthesis.kv.lora import Lora
from parallel_synthesis.temporary import temporary_folder

_STAND_IN = 0


class RemoteSpan:
    """Names a span that lives in vLLM's ranks."""

    def __init__(self) -> None:
        self.id = uuid.uuid4().hex


class VllmBackend:
    gains_from_staging = True

    def __init__(self, model: ModelFiles, settings: EngineSettings, loras: Sequence[Lora], with_spans: bool) -> None:
        self._model = model
        self._llm = start_vllm(model, settings, loras, with_spans)
        self.context_length = fitted_context(self._llm, model)
        self._folder = temporary_folder()
        self._lora_requests = {lora: self._register(lora, number) for number, lora in enumerate(loras, 1)}
        self._loop = asyncio.get_running_loop()
        self._unreferenced: asyncio.Queue[str] = asyncio.Queue()
        self._freeing = asyncio.create_task(self._free_spans())
        self.preemptions = 0

    @classmethod
    async def open(
        cls, model: ModelFiles, settings: EngineSettings, loras: Sequence[Lora], with_spans: bool
    ) -> "VllmBackend":
        backend = cls(model, settings, loras, with_spans)
        try:
            if with_spans:
                faults = await backend._llm.collective_rpc("open_span_store", args=astuple(model.rotary))
                if fault := next(filter(None, faults), None):
                    raise UserError(f"parallel_kv cannot run on this vLLM: {fault}.")
        except BaseException:  # also a Ctrl-C that came while the model loaded
            await backend.close()
            raise
        return backend

    async def generate(self, request: TokenRequest) -> TokenResult:
        handle = RemoteSpan() if request.keep else None
        if handle:
            weakref.finalize(handle, self._release, handle.id).atexit = False
        output, first_token_at = await self._run(request, handle)
        completion = output.outputs[0]
        sampled = list(completion.token_ids)
        result = TokenResult(sampled, len(output.prompt_token_ids) - output.num_cached_tokens, first_token_at)
        result.handle = handle
        if completion.logprobs:
            result.logprobs = [step[token].logprob for token, step in zip(sampled, completion.logprobs, strict=True)]
        if output.kv_transfer_params:
            receipt = Receipt.model_validate(output.kv_transfer_params)
            result.prepare_sec = receipt.prepare_sec
            self.preemptions += receipt.preemptions
        return result

    def end_session(self, session: str) -> None:
        """vLLM frees a request's blocks itself, and keeps them in its prefix cache while it can."""

    async def usage(self) -> Usage:
        # Only a request reaches the scheduler's connector. Two tokens give pending copies their step.
        output, _ = await self._run(TokenRequest("usage", [_STAND_IN], Sampling(1, ignore_eos=True)), None)
        await self._unreferenced.join()
        spans = await self._llm.collective_rpc("free_spans", args=([],))
        return Usage(Receipt.model_validate(output.kv_transfer_params).other_tokens_held, max(spans))

    async def close(self) -> None:
        self._freeing.cancel()
        self._llm.shutdown()
        self._folder.cleanup()

    async def _run(self, request: TokenRequest, keep_as: RemoteSpan | None) -> tuple[Any, float]:
        prompt: dict[str, Any] = {"prompt_token_ids": [_STAND_IN] * request.spliced_tokens + list(request.token_ids)}
        if request.pieces:
            # Stand-ins look alike to the prefix cache. The salt keeps spliced blocks to their conversation.
            prompt["cache_salt"] = request.session
        outputs = self._llm.generate(
            prompt,
            self._sampling_params(request, keep_as),
            uuid.uuid4().hex,
            lora_request=self._lora_requests[request.lora] if request.lora else None,
            priority=0 if request.urgent else 1,
        )
        first_token_at = 0.0
        try:
            async for output in outputs:  # noqa: B007 (each holds all tokens so far; the last is the result)
                first_token_at = first_token_at or time.perf_counter()
        except Exception as error:
            if self._llm.errored:
                raise EngineDead(f"vLLM stopped: {describe(error)}") from error
            raise GenerationError(f"vLLM failed a request: {describe(error.__cause__ or error)}") from error
        if (reason := output.outputs[0].finish_reason) not in ("stop", "length"):
            raise GenerationError(f"vLLM ended a request with '{reason}'.")
        return output, first_token_at

    def _sampling_params(self, request: TokenRequest, keep_as: RemoteSpan | None) -> Any:
        from vllm import SamplingParams

        transfer = Transfer(
            keep_as=keep_as.id if keep_as else None, keep=[(run.start, run.stop) for run in request.keep]
        )
        for piece in request.pieces:
            assert isinstance(piece.handle, RemoteSpan)
            transfer.pieces.append(
                PieceOrder(
                    span_id=piece.handle.id,
                    placement=piece.transform.placement,
                    coefficients=piece.transform.coefficients.tolist(),
                )
            )
        sampling = request.sampling
        return SamplingParams(
            max_tokens=request.max_sampled,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            top_k=self._model.top_k,
            seed=sampling.seed,
            ignore_eos=sampling.ignore_eos,
            stop_token_ids=[] if sampling.ignore_eos else sorted(self._model.stop_ids),
            logprobs=0 if sampling.logprobs else None,
            detokenize=False,
            extra_args={"kv_transfer_params": transfer.model_dump()} if request.pieces or keep_as else None,
        )

    def _register(self, lora: Lora, number: int) -> Any:
        """vLLM reads adapters from disk, and would trip over the published one's embeddings."""
        from vllm.lora.request import LoRARequest

        folder = Path(self._folder.name) / str(number)
        lora.save(folder)
        return LoRARequest(f"synthesizer-{number}", number, str(folder))

    def _release(self, span_id: str) -> None:
        """Called by the garbage collector, from any thread."""
        with suppress(RuntimeError):  # the loop has closed, and the engine with it
            self._loop.call_soon_threadsafe(self._unreferenced.put_nowait, span_id)

    async def _free_spans(self) -> None:
        while True:
            span_ids = [await self._unreferenced.get()]
            span_ids += [self._unreferenced.get_nowait() for _ in range(self._unreferenced.qsize())]
            with suppress(Exception):  # a dead engine is reported by the next request
                await self._llm.collective_rpc("free_spans", args=(span_ids,))
            for _ in span_ids:
                self._unreferenced.task_done()
