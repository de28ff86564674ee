"""Our KV connector. vLLM builds one in its scheduler, which plans copies, and one in each rank, which makes them."""

import time
from dataclasses import dataclass, field
from functools import partial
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

from parallel_synthesis.engines.vllm.paged import PagedLayer, slots_of
from parallel_synthesis.engines.vllm.span_store import SpanStore
from parallel_synthesis.engines.vllm.transfer import PieceOrder, Receipt, Transfer
from parallel_synthesis.kv.rotation import Rotary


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
    """Earlier slots came from the prefix cache."""


@dataclass
class Copies(KVConnectorMetadata):
    saves: list[Save] = field(default_factory=list)
    loads: list[Load] = field(default_factory=list)


@dataclass
class LoadTimes(KVConnectorWorkerMetadata):
    seconds: dict[str, float]

    def aggregate(self, other: "LoadTimes") -> "LoadTimes":
        return LoadTimes({name: max(time, other.seconds.get(name, 0)) for name, time in self.seconds.items()})


class SpanConnector(KVConnectorBase_V1):
    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        group = kv_cache_config.kv_cache_groups[0]
        # Until 0.34 the block size is in the group's spec; from 0.35, in the group itself.
        self._block_size = getattr(group, "kv_cache_spec", group).block_size
        # The scheduler's side.
        self._transfers: dict[str, Transfer] = {}
        self._prepare_sec: dict[str, float] = {}
        self._planned = Copies()
        self._held: set[str] = set()
        # A rank's side.
        self._caches: dict[str, torch.Tensor] = {}
        self._saved: set[str] = set()
        self._load_seconds: dict[str, float] = {}
        self._failed_blocks: set[int] = set()
        self.store: SpanStore

    # The scheduler's side.

    def bind_gpu_block_pool(self, gpu_block_pool: Any) -> None:
        self._pool = gpu_block_pool

    def on_new_request(self, request: Any) -> None:
        self._transfers[request.request_id] = Transfer.model_validate(request.kv_transfer_params or {})

    def get_num_new_matched_tokens(self, request: Any, num_computed_tokens: int) -> tuple[int, bool]:
        """Asked again after a preemption, so the spans come back whenever their blocks were lost."""
        return max(self._transfers[request.request_id].spliced_tokens - num_computed_tokens, 0), False

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        if num_external_tokens:
            transfer = self._transfers[request.request_id]
            first_slot = transfer.spliced_tokens - num_external_tokens
            block_ids = list(blocks.get_block_ids()[0])
            self._planned.loads.append(Load(request.request_id, transfer.pieces, block_ids, first_slot))

    def build_connector_meta(self, scheduler_output: Any) -> Copies:
        planned, self._planned = self._planned, Copies()
        return planned

    def request_finished(self, request: Any, block_ids: list[int]) -> tuple[bool, dict[str, Any]]:
        transfer = self._transfers.pop(request.request_id, Transfer())
        if transfer.keep_as:
            runs = []
            if request.status in (RequestStatus.FINISHED_STOPPED, RequestStatus.FINISHED_LENGTH_CAPPED):
                computed = request.num_tokens - 1
                runs = [range(start, min(stop, computed)) for start, stop in transfer.keep if start < computed]
            self._planned.saves.append(Save(request.request_id, transfer.keep_as, block_ids, runs))
            if runs:
                self._held.add(request.request_id)
        # One block of the pool is vLLM's placeholder, and never free.
        other_blocks = self._pool.num_gpu_blocks - 1 - self._pool.get_num_free_blocks() - len(block_ids)
        receipt = Receipt(
            prepare_sec=self._prepare_sec.pop(request.request_id, 0.0),
            preemptions=request.num_preemptions,
            other_tokens_held=other_blocks * self._block_size,
        )
        return request.request_id in self._held, receipt.model_dump()

    def has_pending_block_frees(self) -> bool:
        """Held blocks come back within a step, which is cheaper than a preemption."""
        return bool(self._held)

    def update_connector_output(self, connector_output: Any) -> None:
        self._held -= connector_output.finished_sending or set()
        if times := connector_output.kv_connector_worker_meta:
            for request_id in times.seconds.keys() & self._transfers.keys():
                self._prepare_sec.setdefault(request_id, times.seconds[request_id])

    # A rank's side. Each holds, and moves, its own heads.

    def register_kv_caches(self, kv_caches: dict[str, torch.Tensor]) -> None:
        self._caches = kv_caches

    def open_store(self, rotary: Rotary) -> str | None:
        """Check the cache's layout. Returns what is wrong with it, if anything."""
        if (kind := self._vllm_config.cache_config.cache_dtype) not in ("auto", "float16", "bfloat16"):
            return f"its KV cache is quantised ({kind})"
        modules = self._vllm_config.compilation_config.static_forward_context
        layers = []
        for name in sorted(self._caches, key=extract_layer_index):
            backend = type(modules[name].impl).__name__
            if not hasattr(modules[name].impl, "do_kv_cache_update"):
                return f"{backend} offers no way to write to its cache"
            layers.append(PagedLayer(self._caches[name], partial(_write, modules[name], self._caches[name])))
        readers = {layer.find_reader(rotary.head_dim) for layer in layers}
        reader = readers.pop()
        if readers or reader is None or len(layers) != len(rotary.layers_with_rope):
            return f"{backend} packs its cache in a layout that we cannot read (on a CPU, try --dtype float32)"
        device = layers[0].cache.device
        # Half of what vLLM left free; further spans go to host memory.
        device_budget = torch.cuda.mem_get_info(device)[0] // 2 if device.type == "cuda" else 0
        self.store = SpanStore(layers, reader, rotary, device_budget)
        return None

    def start_load_kv(self, forward_context: Any, **_: Any) -> None:
        copies = self._get_connector_metadata()
        # Saves go first: a synthesizer can be scheduled in the very step that copies its last span.
        for save in copies.saves:
            slots = slots_of(save.block_ids, self._block_size, save.runs) if save.runs else None
            self.store.save(save.span_id, slots)
            if save.runs:
                self._saved.add(save.request_id)
        for load in copies.loads:
            self._load(load)

    def _load(self, load: Load) -> None:
        if not all(piece.span_id in self.store for piece in load.pieces):
            self._failed_blocks.update(load.block_ids[load.first_slot // self._block_size :])
            return
        _wait_for_gpu()  # under async scheduling the last forward pass is still running, and is not ours to time
        began = time.perf_counter()
        for piece in load.pieces:
            place = piece.placement
            if missing := range(max(place.slot, load.first_slot), place.slot + place.num_tokens):
                self.store.load(piece.span_id, piece.transform, slots_of(load.block_ids, self._block_size, [missing]))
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


def _write(layer: Any, cache: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, slots: torch.Tensor) -> None:
    layer.impl.do_kv_cache_update(layer, keys, values, cache, slots)


class RankCalls:
    """Mixed into vLLM's worker, so that the backend can reach each rank's connector by name."""

    @torch.inference_mode()
    def open_span_store(self, frequencies: list[float], head_dim: int, layers_with_rope: list[bool]) -> str | None:
        return get_kv_transfer_group().open_store(Rotary(tuple(frequencies), head_dim, tuple(layers_with_rope)))

    def free_spans(self, span_ids: list[str]) -> int:
        """Returns how many spans are left."""
        store = get_kv_transfer_group().store
        for span_id in span_ids:
            store.free(span_id)
        return len(store)
