"""The variables under which vLLM runs."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import torch

from parallel_synthesis.spec.engine import EngineSettings

_CPU_STEP_SECONDS = 24 * 3600
_ALLOCATOR_VARIABLE, _EXPANDABLE = "PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True"
_POOL_VARIABLE, _VISIBLE = "VLLM_CPU_KVCACHE_SPACE", "CUDA_VISIBLE_DEVICES"

logger = logging.getLogger(__name__)


def set_defaults(device: torch.device, settings: EngineSettings) -> None:
    """Must run before vLLM is imported. The user's own values win."""
    defaults = {
        # An engine lives on one machine, and tells nobody about itself.
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_LOGGING_LEVEL": "ERROR",
        "VLLM_LOGGING_STREAM": "ext://sys.stderr",
        "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
        # That sampler is compiled at warm-up, which needs nvcc. Seeded requests never reach it.
        "VLLM_USE_FLASHINFER_SAMPLER": "0",
    }
    if device.type == "cpu":
        cores = max(len(os.sched_getaffinity(0)) // settings.tensor_parallel_size, 1)
        defaults |= {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": str(cores)}
        # Or a single rank gets a process of its own, and the scheduler's takes a core from it by spinning.
        defaults["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
        # vLLM takes a step of five minutes for a hang, and dies. On a CPU one long prefill needs more than that.
        defaults["VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS"] = str(_CPU_STEP_SECONDS)
    for name, value in defaults.items():
        os.environ.setdefault(name, value)


def prepare_environment(device: torch.device, settings: EngineSettings) -> None:
    """Also lets the flags win over the variables. Once for each engine."""
    set_defaults(device, settings)
    if device.type == "cpu" and (flag := _flag_for_the_pool(settings)) and os.environ.pop(_POOL_VARIABLE, None):
        logger.warning(f"{flag} sets the size of the KV pool, so {_POOL_VARIABLE} is ignored.")


@contextmanager
def spawning(device: torch.device, num_ranks: int) -> Iterator[None]:
    """What vLLM's new processes inherit, for as long as they start. A later engine finds all as it was.

    They see only this engine's GPUs. They are not told of the user's script, which Python would run again in each.
    """
    main, visible = sys.modules["__main__"], os.environ.get(_VISIBLE)
    if device.type == "cuda" and device.index is not None:
        wanted = range(device.index, device.index + num_ranks)
        os.environ[_VISIBLE] = ",".join(visible.split(",")[wanted.start : wanted.stop] if visible else map(str, wanted))
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
        os.environ.pop(_VISIBLE, None)
        os.environ.update({} if visible is None else {_VISIBLE: visible})


def _flag_for_the_pool(settings: EngineSettings) -> str | None:
    if "kv_cache_memory_bytes" in settings.vllm_arguments:
        return "--engine_args"
    return "--kv_cache_tokens" if settings.kv_cache_tokens else None


def drop_expandable_segments() -> None:
    """Takes out the one allocator option under which vLLM refuses every KV connector."""
    options = os.environ.get(_ALLOCATOR_VARIABLE, "").split(",")
    kept = [option for option in options if _EXPANDABLE not in option]
    if kept == options:
        return
    del os.environ[_ALLOCATOR_VARIABLE]
    if any(kept):
        os.environ[_ALLOCATOR_VARIABLE] = ",".join(kept).strip()
    logger.warning(f"Took {_EXPANDABLE} out of {_ALLOCATOR_VARIABLE} for this run, since vLLM moves no caches with it.")
