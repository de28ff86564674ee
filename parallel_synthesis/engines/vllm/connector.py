"""Our KV connector. vLLM builds one in its scheduler, which plans copies, and one in each rank, which makes them."""

import time
from dataclasses import dataclass, field
from typing import Any

import torch
from vllm.distributed.kv_transfer import get_kv_transfer_group
from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorMetadata,
    KVConnectorWorkerMetadata,
)
from vllm.model_executor.models.utils import extract_layer_index
from vllm.v1.request import RequestStatus

from parallel_synthesis.engines.vllm.engine_args import READABLE_CACHES
from parallel_synthesis.engines.vllm.host_store import HostStore
from parallel_synthesis.engines.vllm.own_attention import OwnAttention
from parallel_synthesis.engines.vllm.paged import PagedLayer, slots_of
from parallel_synthesis.engines.vllm.sessions import SessionBlocks
from parallel_synthesis.engines.vllm.span_store import SpanStore
from parallel_synthesis.engines.vllm.transfer import MendOrder, PieceOrder, Receipt, Transfer
from parallel_synthesis.errors import UserError, describe
from parallel_synthesis.kv.rotation import Rotary, probe


@dataclass
class Save:
    request_id: str
    span_id: str
    block_ids: list[int]
    runs: list[range]
    """Empty when there is nothing to copy, and then no blocks are held back."""


@dataclass
class Load:
    request_id: str
    pieces: list[PieceOrder]
    block_ids: list[int]
    first_slot: int
    """Earlier slots came from the prefix cache, or from host memory."""


@dataclass
class Restore:
    session: str
    first_block: int
    block_ids: list[int]


@dataclass
class Copies(KVConnectorMetadata):
    offloads: dict[str, list[int]] = field(default_factory=dict)
    """The blocks that each session is to have in host memory."""
    restores: list[Restore] = field(default_factory=list)
    saves: list[Save] = field(default_factory=list)
    loads: list[Load] = field(default_factory=list)


@dataclass
class LoadTimes(KVConnectorWorkerMetadata):
    seconds: dict[str, float]

    def aggregate(self, other: "LoadTimes") -> "LoadTimes":
        return LoadTimes({name: max(time, other.seconds.get(name, 0)) for name, time in self.seconds.items()})


@dataclass
class Tracked:
    """A request, as the scheduler's side knows it."""

    transfer: Transfer
    cached_tokens: int = 0
    restored_tokens: int = 0
    prefilled_again: int = 0
    prepare_sec: float = 0.0


class SpanConnector(KVConnectorBase_V1):
    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        group = kv_cache_config.kv_cache_groups[0]
        # Until 0.34 the block size is in the group's spec; from 0.35, in the group itself.
        self._block_size = getattr(group, "kv_cache_spec", group).block_size
        # The scheduler's side.
        self._requests: dict[str, Tracked] = {}
        self._planned = Copies()
        self._held: set[str] = set()
        # A rank's side.
        self._caches: dict[str, torch.Tensor] = {}
        self._saved: set[str] = set()
        self._load_seconds: dict[str, float] = {}
        self._failed_blocks: set[int] = set()
        self.store: SpanStore
        self.host_store: HostStore

    # The scheduler's side.

    def bind_gpu_block_pool(self, gpu_block_pool: Any) -> None:
        self._pool = gpu_block_pool
        self._sessions = SessionBlocks(gpu_block_pool)

    def on_new_request(self, request: Any) -> None:
        transfer = Transfer.model_validate(request.kv_transfer_params or {})
        self._requests[request.request_id] = Tracked(transfer)
        for session in transfer.offloaded:
            if session in self._sessions:
                self._planned.offloads[session] = self._sessions.offload(session)
        for session in transfer.ended:
            self._sessions.release(session)
            self._free_host_copy(session)
        if transfer.session:
            self._sessions.hold(transfer.session, request.block_hashes)

    def get_num_new_matched_tokens(self, request: Any, num_computed_tokens: int) -> tuple[int, bool]:
        """Asked again after a preemption, so the spans come back whenever their blocks were lost."""
        tracked, size = self._requests[request.request_id], self._block_size
        self._sessions.spare((request.num_tokens - num_computed_tokens) // size + 1)
        # The last token is always computed, for its logits.
        hashes = request.block_hashes[: (request.num_tokens - 1) // size]
        tracked.cached_tokens = num_computed_tokens
        tracked.restored_tokens = self._sessions.offloaded_blocks(tracked.transfer.session, hashes) * size
        return max(max(tracked.transfer.spliced_tokens, tracked.restored_tokens) - num_computed_tokens, 0), False

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        tracked, size = self._requests[request.request_id], self._block_size
        transfer, cached, restored = tracked.transfer, tracked.cached_tokens, tracked.restored_tokens
        if request.num_preemptions:
            tracked.prefilled_again += request.num_tokens - 1 - cached - num_external_tokens
        if not num_external_tokens:
            return
        block_ids = list(blocks.get_block_ids()[0])
        if restored > cached:
            wanted = block_ids[cached // size : restored // size]
            self._planned.restores.append(Restore(transfer.session, cached // size, wanted))
        if (first_slot := max(cached, restored)) < transfer.spliced_tokens:
            self._planned.loads.append(Load(request.request_id, transfer.pieces, block_ids, first_slot))

    def build_connector_meta(self, scheduler_output: Any) -> Copies:
        # The requests that are running will want about as many blocks in the next step as in this one.
        tokens = scheduler_output.num_scheduled_tokens
        self._sessions.spare(len(tokens) + sum(tokens.values()) // self._block_size)
        planned, self._planned = self._planned, Copies()
        return planned

    def request_finished(self, request: Any, block_ids: list[int]) -> tuple[bool, dict[str, Any]]:
        tracked = self._requests.pop(request.request_id, Tracked(Transfer()))
        transfer = tracked.transfer
        is_whole = request.status in (RequestStatus.FINISHED_STOPPED, RequestStatus.FINISHED_LENGTH_CAPPED)
        if is_whole and transfer.session in self._sessions:
            self._sessions.hold(transfer.session, request.block_hashes)
            self._free_host_copy(transfer.session)
        if transfer.keep_as:
            runs = []
            if is_whole:
                computed = request.num_tokens - 1
                runs = [range(start, min(stop, computed)) for start, stop in transfer.keep if start < computed]
            self._planned.saves.append(Save(request.request_id, transfer.keep_as, block_ids, runs))
            if runs:
                self._held.add(request.request_id)
        # One block of the pool is vLLM's placeholder, and never free.
        other_blocks = self._pool.num_gpu_blocks - 1 - self._pool.get_num_free_blocks() - len(block_ids)
        receipt = Receipt(
            prepare_sec=tracked.prepare_sec,
            preemptions=request.num_preemptions,
            prefilled_again=tracked.prefilled_again,
            other_tokens_held=other_blocks * self._block_size,
        )
        return request.request_id in self._held, receipt.model_dump()

    def has_pending_block_frees(self) -> bool:
        """Held blocks come back within a step, which is cheaper than a preemption."""
        return bool(self._held)

    def update_connector_output(self, connector_output: Any) -> None:
        self._held -= connector_output.finished_sending or set()
        if times := connector_output.kv_connector_worker_meta:
            for request_id in times.seconds.keys() & self._requests.keys():
                tracked = self._requests[request_id]
                tracked.prepare_sec = tracked.prepare_sec or times.seconds[request_id]

    def _free_host_copy(self, session: str) -> None:
        if self._sessions.forget_offloaded(session):
            self._planned.offloads[session] = []

    # A rank's side. Each holds, and moves, its own heads.

    def register_kv_caches(self, kv_caches: dict[str, torch.Tensor]) -> None:
        self._caches = kv_caches

    @property
    def attentions(self) -> dict[str, Any]:
        modules = self._vllm_config.compilation_config.static_forward_context
        return {name: modules[name] for name in sorted(self._caches, key=extract_layer_index)}

    def open_host_store(self) -> bool:
        """False if the cache is not a tensor of blocks, alike for all layers."""
        caches = list(self._caches.values())
        if len({(cache.shape, cache.dtype) for cache in caches}) > 1 or caches[0].ndim != 4:
            return False
        if self._block_size % caches[0].shape[2]:
            return False
        self.host_store = HostStore(caches, self._block_size)
        return True

    def open_store(self, rotary: Rotary) -> str | None:
        """Check the cache's layout. Returns what is wrong with it, if anything."""
        layers = []
        for name, attention in self.attentions.items():
            backend = type(attention.impl).__name__
            if (kind := attention.kv_cache_dtype) not in READABLE_CACHES:
                return f"""its KV cache is {kind}. Pass --engine_args '{{"kv_cache_dtype": "fp8"}}'"""
            if getattr(attention, "kv_sharing_target_layer_name", None):
                return "some of its layers share one cache"
            if not hasattr(attention.impl, "do_kv_cache_update"):
                return f"{backend} offers no way to write to its cache"
            layers.append(PagedLayer.of(attention, self._caches[name], self._vllm_config.model_config.dtype))
        readers = {layer.find_reader(rotary.head_dim) for layer in layers}
        reader = readers.pop()
        if readers or reader is None or len(layers) != len(rotary.frequencies):
            return f"{backend} packs its cache in a layout that we cannot read (on a CPU, try --dtype float32)"
        device = layers[0].cache.device
        # Half of what vLLM left free; further spans go to host memory.
        device_budget = torch.cuda.mem_get_info(device)[0] // 2 if device.type == "cuda" else 0
        self.store = SpanStore(layers, reader, rotary, device_budget)
        return None

    def handle_preemptions(self, kv_connector_metadata: Copies) -> None:
        """The one hook that always comes before the forward pass, which may write over the blocks to be offloaded."""
        for session, block_ids in kv_connector_metadata.offloads.items():
            self.host_store.save(session, block_ids)

    def start_load_kv(self, forward_context: Any, **_: Any) -> None:
        copies = self._get_connector_metadata()
        # Saves go first: a synthesizer can be scheduled in the very step that copies its last span.
        for save in copies.saves:
            slots = slots_of(save.block_ids, self._block_size, save.runs) if save.runs else None
            self.store.save(save.span_id, slots)
            if save.runs:
                self._saved.add(save.request_id)
        for restore in copies.restores:
            self.host_store.load(restore.session, restore.first_block, restore.block_ids)
        for load in copies.loads:
            self._load(load)

    def _load(self, load: Load) -> None:
        if not all(part in self.store for piece in load.pieces for part in piece.part_ids):
            self._failed_blocks.update(load.block_ids[load.first_slot // self._block_size :])
            return
        _wait_for_gpu()  # under async scheduling the last forward pass is still running, and is not ours to time
        began = time.perf_counter()
        for piece in load.pieces:
            place = piece.placement
            if missing := range(max(place.slot, load.first_slot), place.slot + place.num_tokens):
                self.store.load(piece.part_ids, piece.transform, slots_of(load.block_ids, self._block_size, [missing]))
        _wait_for_gpu()
        self._load_seconds[load.request_id] = time.perf_counter() - began

    def get_finished(self, finished_req_ids: set[str]) -> tuple[set[str], None]:
        saved, self._saved = self._saved, set()
        return saved, None

    def get_block_ids_with_load_errors(self) -> set[int]:
        failed, self._failed_blocks = self._failed_blocks, set()
        return failed

    def build_connector_worker_meta(self) -> LoadTimes | None:
        seconds, self._load_seconds = self._load_seconds, {}
        return LoadTimes(seconds) if seconds else None

    # Every copy is whole and done before the forward pass, so the hooks inside it have no work.

    def wait_for_layer_load(self, layer_name: str) -> None: ...

    def save_kv_layer(self, layer_name: str, kv_layer: Any, attn_metadata: Any, **_: Any) -> None: ...

    def wait_for_save(self) -> None: ...


def _wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.current_stream().synchronize()


def _network_of(rank: Any) -> OwnAttention:
    return OwnAttention(rank.get_model(), list(get_kv_transfer_group().attentions.values()), rank.vllm_config)


class RankCalls:
    """Mixed into vLLM's worker, so that the backend can reach each rank's connector by name."""

    def open_host_store(self) -> bool:
        return get_kv_transfer_group().open_host_store()

    @torch.inference_mode()
    def open_span_store(self: Any, frequencies: list[list[float]], model_type: str) -> str | None:
        """Returns why caches cannot be moved, if they cannot."""
        longest = self.vllm_config.model_config.max_model_len
        try:
            rotary = probe(_network_of(self), tuple(map(tuple, frequencies)), longest, model_type)
        except UserError as refusal:
            return str(refusal)
        except Exception as error:  # each architecture brings code of its own, which can fail in any way
            return f"vLLM failed to run the probe of parallel_kv ({describe(error)[:200]}). Use --engine transformers."
        fault = get_kv_transfer_group().open_store(rotary)
        return fault and f"parallel_kv cannot run on this vLLM: {fault}."

    @torch.inference_mode()
    def mend_span(self: Any, order_json: str) -> bool:
        """False if a span that it needs has yet to be copied out of the pool."""
        connector, order = get_kv_transfer_group(), MendOrder.model_validate_json(order_json)
        if not all(span_id in connector.store for span_id in (*order.context_ids, *order.source_ids)):
            return False
        connector.store.mend(order, _network_of(self))
        return True

    def free_spans(self, span_ids: list[str]) -> int:
        """Returns how many spans are left, with the copies of paused conversations."""
        connector = get_kv_transfer_group()
        for span_id in span_ids:
            connector.store.free(span_id)
        return len(connector.store) + len(connector.host_store)
