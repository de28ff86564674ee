"""The vLLM backend: token requests to the async engine, with spans moved by our connector."""

import asyncio
import time
import uuid
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from parallel_synthesis.engines.backend import MendRequest, Piece, Pool, TokenRequest, TokenResult, Usage
from parallel_synthesis.engines.model_files import ModelFiles
from parallel_synthesis.engines.protocol import Sampling
from parallel_synthesis.engines.vllm.engine_args import obstacle_to_moving
from parallel_synthesis.engines.vllm.startup import fitted_context, pool_tokens, start_vllm
from parallel_synthesis.engines.vllm.transfer import MendOrder, PieceOrder, Receipt, Transfer
from parallel_synthesis.errors import EngineDead, GenerationError, UserError, describe
from parallel_synthesis.kv.lora import Lora
from parallel_synthesis.spec.engine import EngineSettings
from parallel_synthesis.system.temporary import temporary_folder

_STAND_IN = 0


class RemoteSpan:
    """Names a span that lives in vLLM's ranks."""

    def __init__(self, extends: "RemoteSpan | None" = None) -> None:
        self.id = uuid.uuid4().hex
        self.extends = extends
        """The ranks hold only what follows that one, so a transcript that is kept at each turn is copied once."""
        self.end = 0
        """The position behind its last token."""

    @property
    def part_ids(self) -> list[str]:
        spans = [self]
        while earlier := spans[-1].extends:
            spans.append(earlier)
        return [span.id for span in reversed(spans)]


class VllmBackend:
    gains_from_staging = True

    def __init__(self, model: ModelFiles, settings: EngineSettings, loras: Sequence[Lora], with_spans: bool) -> None:
        self._model = model
        # With a connector, vLLM keeps all of a windowed layer's tokens, which only spans are worth.
        self._has_connector = with_spans or (model.has_plain_cache and not obstacle_to_moving(settings.vllm_arguments))
        self._llm = start_vllm(model, settings, loras, self._has_connector)
        self.pool = Pool(pool_tokens(self._llm), is_paged=True, offloads=False)
        self._news: dict[str, bool] = {}
        """Sessions that have left the pool since the last request, and whether for host memory."""
        self.context_length = fitted_context(self._llm, model)
        self._folder = temporary_folder()
        self._lora_requests = {lora: self._register(lora, number) for number, lora in enumerate(loras, 1)}
        self._loop = asyncio.get_running_loop()
        self._unreferenced: asyncio.Queue[str] = asyncio.Queue()
        self._freeing = asyncio.create_task(self._free_spans())
        self.preemptions = 0
        self._salt: str | None = None

    @classmethod
    async def open(
        cls, model: ModelFiles, settings: EngineSettings, loras: Sequence[Lora], with_spans: bool
    ) -> "VllmBackend":
        backend = cls(model, settings, loras, with_spans)
        try:
            if backend._has_connector:
                offloads = all(await backend._llm.collective_rpc("open_host_store"))
                backend.pool = replace(backend.pool, offloads=offloads)
            if with_spans:
                probed = model.rope_frequencies, model.config.model_type
                faults = await backend._llm.collective_rpc("open_span_store", args=probed)
                if fault := next(filter(None, faults), None):
                    raise UserError(fault)
        except BaseException:  # also a Ctrl-C that came while the model loaded
            await backend.close()
            raise
        return backend

    async def generate(self, request: TokenRequest) -> TokenResult:
        assert isinstance(request.extends, RemoteSpan | None)
        handle = self._new_span(request.extends) if request.keep else None
        output, first_token_at = await self._run(request, handle)
        completion = output.outputs[0]
        sampled = list(completion.token_ids)
        result = TokenResult(sampled, len(output.prompt_token_ids) - output.num_cached_tokens, first_token_at)
        if handle:
            result.handle, handle.end = handle, request.num_tokens + len(sampled) - 1
        if completion.logprobs:
            result.logprobs = [step[token].logprob for token, step in zip(sampled, completion.logprobs, strict=True)]
        if output.kv_transfer_params:
            receipt = Receipt.model_validate(output.kv_transfer_params)
            result.prepare_sec = receipt.prepare_sec
            result.prefilled_tokens += receipt.prefilled_again
            self.preemptions += receipt.preemptions
        return result

    async def mend(self, request: MendRequest) -> object:
        handle, (source, *context) = self._new_span(), cast(list[RemoteSpan], [request.source, *request.context])
        order = MendOrder(
            keep_as=handle.id,
            context_ids=[span.id for span in context],
            source_ids=source.part_ids,
            section=request.section,
        ).model_dump_json()
        for _ in range(2):
            try:
                if all(await self._llm.collective_rpc("mend_span", args=(order,))):
                    return handle
            except Exception as error:
                raise self._failure(error) from error
            await self._finish_copies()
        raise GenerationError("vLLM has lost a worker's cache.")

    def end_session(self, session: str) -> None:
        if self._has_connector:
            self._news[session] = False

    def offload(self, session: str) -> None:
        self._news[session] = True

    def forget_prefixes(self) -> None:
        self._salt = uuid.uuid4().hex

    async def usage(self) -> Usage:
        receipt = await self._finish_copies()
        await self._unreferenced.join()
        spans = await self._llm.collective_rpc("free_spans", args=([],))
        return Usage(receipt.other_tokens_held, max(spans))

    async def close(self) -> None:
        self._freeing.cancel()
        self._llm.shutdown()
        self._folder.cleanup()

    def _new_span(self, extends: RemoteSpan | None = None) -> RemoteSpan:
        handle = RemoteSpan(extends)
        weakref.finalize(handle, self._release, handle.id).atexit = False
        return handle

    async def _finish_copies(self) -> Receipt:
        """Only a request reaches the scheduler's connector. Two tokens give pending copies their step."""
        output, _ = await self._run(TokenRequest("", [_STAND_IN], Sampling(1, ignore_eos=True)), None)
        return Receipt.model_validate(output.kv_transfer_params)

    def _failure(self, error: Exception) -> Exception:
        if self._llm.errored:
            return EngineDead(f"vLLM stopped: {describe(error)}")
        return GenerationError(f"vLLM failed a request: {describe(error.__cause__ or error)}")

    async def _run(self, request: TokenRequest, keep_as: RemoteSpan | None) -> tuple[Any, float]:
        stand_ins = [token for piece in request.pieces for token in _stand_ins(piece)]
        prompt: dict[str, Any] = {"prompt_token_ids": [*stand_ins, *request.token_ids]}
        # The prefix cache would take spliced blocks for the text's own. A salt keeps them to their conversation.
        if salt := request.session if request.pieces else self._salt:
            prompt["cache_salt"] = salt
        news, self._news = self._news, {}
        if news.get(request.session):  # it is wanted again before it has moved
            del news[request.session]
        outputs = self._llm.generate(
            prompt,
            self._sampling_params(request, _transfer(request, keep_as, news)),
            uuid.uuid4().hex,
            lora_request=self._lora_requests[request.lora] if request.lora else None,
            priority=0 if request.urgent else 1,
        )
        first_token_at = 0.0
        try:
            async for output in outputs:  # noqa: B007 (each holds all tokens so far; the last is the result)
                if not first_token_at and request.on_first_token:
                    request.on_first_token()
                first_token_at = first_token_at or time.perf_counter()
        except asyncio.CancelledError:
            # The request may never have arrived, and an end that is not told would keep its memory.
            self._news = {session: False for session, is_offloaded in news.items() if not is_offloaded} | self._news
            raise
        except Exception as error:
            raise self._failure(error) from error
        if (reason := output.outputs[0].finish_reason) not in ("stop", "length"):
            raise GenerationError(f"vLLM ended a request with '{reason}'.")
        return output, first_token_at

    def _sampling_params(self, request: TokenRequest, transfer: Transfer) -> Any:
        from vllm import SamplingParams
        from vllm.sampling_params import RequestOutputKind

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
            output_kind=RequestOutputKind.CUMULATIVE if request.urgent else RequestOutputKind.FINAL_ONLY,
            extra_args={"kv_transfer_params": transfer.model_dump()} if self._has_connector else None,
        )

    def _register(self, lora: Lora, number: int) -> Any:
        """vLLM reads adapters from disk, and would trip over the published one's embeddings."""
        from vllm.lora.request import LoRARequest

        folder = Path(self._folder.name) / str(number)
        (_with_halved_rope(lora, self._model) if self._model.config.model_type == "llama4_text" else lora).save(folder)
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


def _with_halved_rope(lora: Lora, model: ModelFiles) -> Lora:
    """vLLM reorders Llama 4's queries and keys from interleaved pairs into halves, and leaves an adapter as it is."""
    pairs = model.kv_shape(1)[4] // 2
    factors = {
        name: (down, up.unflatten(0, (-1, pairs, 2)).transpose(1, 2).flatten(0, 2))
        for name, (down, up) in lora.factors.items()
        if name.endswith(("q_proj", "k_proj"))
    }
    return replace(lora, factors=lora.factors | factors)


def _stand_ins(piece: Piece) -> list[int]:
    """The span's own tokens, for speculation to draft from. The first is fixed, so that staging can differ from it."""
    return [_STAND_IN, *piece.token_ids[1:]] if piece.token_ids else [_STAND_IN] * piece.transform.placement.num_tokens


def _transfer(request: TokenRequest, keep_as: RemoteSpan | None, news: dict[str, bool]) -> Transfer:
    kept_already = keep_as.extends.end if keep_as and keep_as.extends else 0
    transfer = Transfer(
        session=request.session,
        keep_as=keep_as.id if keep_as else None,
        keep=[(max(run.start, kept_already), run.stop) for run in request.keep if run.stop > kept_already],
        ended=[session for session, is_offloaded in news.items() if not is_offloaded],
        offloaded=[session for session, is_offloaded in news.items() if is_offloaded],
    )
    for piece in request.pieces:
        assert isinstance(piece.handle, RemoteSpan)
        placement, coefficients = piece.transform.placement, piece.transform.coefficients.tolist()
        order = PieceOrder(part_ids=piece.handle.part_ids, placement=placement, coefficients=coefficients)
        transfer.pieces.append(order)
    return transfer
