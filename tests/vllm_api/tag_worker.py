"""A worker that runs the tag model in the paged cache. It is quick enough for thousands of steps in a test."""

import inspect
from dataclasses import dataclass
from types import SimpleNamespace

import numpy
import torch
from vllm.distributed.kv_transfer import kv_transfer_state
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorRole
from vllm.v1 import kv_cache_interface
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.worker.gpu.kv_connector import get_kv_connector
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

from tests.vllm_api import tags

LAYER = "model.layers.0.self_attn.attn"
BLOCK_SIZE, HEAD_SIZE, NUM_BLOCKS = 16, 32, 33
Spec = getattr(kv_cache_interface, "FullAttentionSpec", kv_cache_interface.AttentionSpec)  # the latter from 0.35


class TagAttention:
    def do_kv_cache_update(self, layer, key, value, kv_cache, slot_mapping):
        kv_cache[slot_mapping // BLOCK_SIZE, :, slot_mapping % BLOCK_SIZE] = torch.cat([key, value], dim=-1)


@dataclass
class Row:
    token_ids: list[int]
    block_ids: list[int]
    num_computed: int


class TagWorker(WorkerBase):
    """Runs each batch at once and in order, as a CUDA stream does, while the scheduler hears of it a step later."""

    spec = Spec(block_size=BLOCK_SIZE, num_kv_heads=1, head_size=HEAD_SIZE, dtype=torch.float32)

    def get_kv_cache_spec(self):  # until 0.34
        return {LAYER: self.spec}

    def get_kv_cache_layer_configs(self):  # from 0.35
        return {LAYER: FullAttentionManager.layer_config(self.spec)}

    def get_supported_kv_cache_layouts(self):
        return ["LBHNC"]

    def get_supported_tasks(self):
        return ("generate",)

    def determine_available_memory(self):
        return NUM_BLOCKS * self.spec.page_size_bytes

    def compile_or_warm_up_model(self):
        return CompilationTimes(0.0, 0.0)

    def initialize_from_config(self, config):
        self.rows = {}
        self.cache = torch.zeros(config.num_blocks, 1, BLOCK_SIZE, 2 * HEAD_SIZE)
        self.compilation_config.static_forward_context[LAYER] = SimpleNamespace(
            impl=TagAttention(), kv_cache_dtype="auto"
        )
        # vLLM's own way to set this needs a process group.
        kv_transfer_state._KV_CONNECTOR_AGENT = KVConnectorFactory.create_connector(
            self.vllm_config, KVConnectorRole.WORKER, config
        )
        is_new = len(inspect.signature(get_kv_connector).parameters) > 2  # from 0.36
        arguments = (config, {LAYER: self.cache}, None) if is_new else ({LAYER: self.cache},)
        self.hooks = get_kv_connector(self.vllm_config, *arguments)  # those of the GPU's model runner

    def execute_model(self, batch):
        if hasattr(self.hooks, "handle_preemptions"):  # earlier, pre_forward did this
            self.hooks.handle_preemptions(batch)
        for new in batch.scheduled_new_reqs:  # model runner V2 also gets a preempted request as a new one
            self.rows[new.req_id] = Row(list(new.prefill_token_ids), list(new.block_ids[0]), new.num_computed_tokens)
        known = batch.scheduled_cached_reqs
        for name, blocks, computed in zip(known.req_ids, known.new_block_ids, known.num_computed_tokens, strict=True):
            self.rows[name].block_ids += blocks[0] if blocks else []
            self.rows[name].num_computed = computed
        if not batch.total_num_scheduled_tokens:
            return self.hooks.no_forward(batch)
        self.hooks.pre_forward(batch)
        self.batch = batch
        self.sampled = self._forward([(self.rows[name], count) for name, count in batch.num_scheduled_tokens.items()])
        self.hooks.finish_forward()
        return None

    def sample_tokens(self, grammar):
        names = list(self.batch.num_scheduled_tokens)
        indices = {name: index for index, name in enumerate(names)}  # later releases do without
        return ModelRunnerOutput(
            req_ids=names,
            **({"req_id_to_index": indices} if "req_id_to_index" in ModelRunnerOutput.__dataclass_fields__ else {}),
            sampled_token_ids=self.sampled,
            kv_connector_output=self.hooks.post_forward(self.batch.finished_req_ids),
        )

    def _forward(self, work):
        slots, sampled = self.cache.numpy()[:, 0], []
        for row, count in work:
            start, stop = row.num_computed, row.num_computed + count
            blocks, offsets = numpy.divmod(numpy.arange(stop), BLOCK_SIZE)
            blocks = numpy.array(row.block_ids)[blocks]
            # The value's part only: the connector turns the keys.
            held = slots[blocks[:start], offsets[:start], -1].astype(int).tolist()
            held = tags.extend(held, row.token_ids[start:stop])
            slots[blocks[start:], offsets[start:]] = numpy.array(held[start:])[:, None]
            sampled.append([tags.next_token(held)] if stop == len(row.token_ids) else [])
            row.token_ids += sampled[-1]
        return sampled

    def _nothing(self, *args): ...

    init_device = load_model = update_max_model_len = get_kv_connector_handshake_metadata = _nothing
