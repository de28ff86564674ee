"""Further methods for each of vLLM's ranks, which the tests call by name. They work on a real GPU too."""

from contextlib import nullcontext
from pkgutil import resolve_name
from unittest.mock import patch

import torch
from torch._dynamo.utils import counters
from vllm.distributed.kv_transfer import get_kv_transfer_group

from parallel_synthesis.engines.vllm import own_attention
from parallel_synthesis.engines.vllm.connector import RankCalls
from parallel_synthesis.kv import gpu_kernels


class InspectedCalls(RankCalls):
    def describe(self):
        connector = get_kv_transfer_group()
        network, spans = connector.network, connector.store._spans.values()
        return {
            "is_async": self.vllm_config.scheduler_config.async_scheduling,
            "attention": repr(network.kernels.attention),
            "is_fused": network._is_fused,
            "compiled_graphs": counters["stats"]["unique_graphs"],
            "adapters": len(self.list_loras()) if self.vllm_config.lora_config else 0,
            "spans_on_host": sum(hasattr(span, "layers") for span in spans),
        }

    def run_out_of_memory(self, rank, owner, method, calls_before):
        """Makes a method of ours fail once on one rank, after so many calls."""
        kind = resolve_name(owner)
        real, calls = getattr(kind, method), iter(range(calls_before))

        def failing(*arguments, **options):
            if next(calls, None) is None:
                setattr(kind, method, real)
                raise torch.OutOfMemoryError("CUDA out of memory.")
            return real(*arguments, **options)

        if rank == self.rank:
            setattr(kind, method, failing)

    @torch.inference_mode()
    def start_again(self, broken):
        """Repeats the check at start-up, with one fast path giving half of what it should. Returns the warnings."""
        connector, flash, fused_norm = get_kv_transfer_group(), own_attention._flash_attention, torch.ops._C.rms_norm
        damage = {
            "": nullcontext(),
            "flash": patch.object(own_attention, "_flash_attention", lambda *a: [each / 2 for each in flash(*a)]),
            "turn": patch.object(gpu_kernels, "_turn", lambda *_: None),
            "norm": patch.object(torch.ops._C, "rms_norm", lambda out, *a: (fused_norm(out, *a), out.div_(2))),
        }
        connector.network.kernels, connector.network._is_fused = own_attention.Kernels(), False
        with damage[broken]:
            return connector.network.speed_up(connector.store._rotary)
