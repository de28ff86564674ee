"""Starting vLLM's async engine in this process."""

import logging
import os
from collections.abc import Sequence
from typing import Any

from parallel_synthesis.engines.model_files import ModelFiles
from parallel_synthesis.engines.settings import EngineSettings
from parallel_synthesis.errors import UserError, describe
from parallel_synthesis.guardian import guarding_new_children
from parallel_synthesis.kv.lora import Lora

_CONNECTOR_MODULE = "parallel_synthesis.engines.vllm.connector"
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_CPU_BLOCK_SIZE = 32
_CPU_POOL_BYTES = 3 * 2**30
_CPU_STEP_SECONDS = 24 * 3600
_FIT_TO_POOL = -1
_ALLOCATOR_VARIABLE, _EXPANDABLE = "PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True"

logger = logging.getLogger(__name__)


def prepare_environment(model: ModelFiles, settings: EngineSettings) -> None:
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
    if model.device.type == "cpu":
        cores = max(len(os.sched_getaffinity(0)) // settings.tensor_parallel_size, 1)
        defaults |= {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": str(cores)}
        # vLLM takes a step of five minutes for a hang, and dies. On a CPU one long prefill needs more than that.
        defaults["VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS"] = str(_CPU_STEP_SECONDS)
    elif model.device.index is not None:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        wanted = range(model.device.index, model.device.index + settings.tensor_parallel_size)
        chosen = visible[wanted.start : wanted.stop] if visible[0] else map(str, wanted)
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(chosen)
    for name, value in defaults.items():
        os.environ.setdefault(name, value)


def drop_expandable_segments() -> None:
    """Takes out the one allocator option under which vLLM refuses every KV connector."""
    options = os.environ.get(_ALLOCATOR_VARIABLE, "").split(",")
    kept = [option for option in options if _EXPANDABLE not in option]
    if kept == options:
        return
    del os.environ[_ALLOCATOR_VARIABLE]
    if any(kept):
        os.environ[_ALLOCATOR_VARIABLE] = ",".join(kept).strip()
    logger.warning(
        f"Took {_EXPANDABLE} out of {_ALLOCATOR_VARIABLE} for this run, since vLLM refuses parallel_kv with it."
    )


def start_vllm(model: ModelFiles, settings: EngineSettings, loras: Sequence[Lora], with_spans: bool) -> Any:
    prepare_environment(model, settings)
    if with_spans:
        drop_expandable_segments()
    from vllm.platforms import current_platform
    from vllm.v1.engine.async_llm import AsyncLLM

    # vLLM takes its device from its build and the machine, whatever we ask for.
    if current_platform.device_type != model.device.type:
        raise UserError(
            f"This build of vLLM cannot run on the device '{model.device.type}' here. Use --engine transformers."
        )
    arguments = engine_arguments(model, settings, loras, with_spans)
    try:
        with guarding_new_children():  # or they would outlive a kill, and keep the GPU from the resumed run
            return AsyncLLM.from_engine_args(arguments)
    except (RuntimeError, ValueError) as error:
        raise UserError(f"vLLM did not start: {describe(error)[:400]}") from error


def fitted_context(llm: Any, model: ModelFiles) -> int:
    """The context length of a started engine, which is less than the model's where the KV pool is smaller."""
    fitted = llm.model_config.max_model_len
    if fitted < model.context_length:
        logger.warning(
            f"vLLM fitted the context to {fitted} tokens, of the model's {model.context_length}. "
            "For more, raise --gpu_memory_utilization or --tensor_parallel_size."
        )
    return min(fitted, model.context_length)


def engine_arguments(model: ModelFiles, settings: EngineSettings, loras: Sequence[Lora], with_spans: bool) -> Any:
    """Our settings in vLLM's terms."""
    from vllm import AsyncEngineArgs
    from vllm.config import KVTransferConfig

    options: dict[str, Any] = {}
    on_cpu = model.device.type == "cpu"
    if on_cpu:
        # On a CPU, vLLM dies when it splits the prefill of a request that has a seed.
        options |= {"enforce_eager": True, "block_size": _CPU_BLOCK_SIZE, "enable_chunked_prefill": False}
    if on_cpu or settings.kv_cache_tokens:
        tokens = settings.kv_cache_tokens or max(_CPU_POOL_BYTES // model.kv_bytes_per_token, model.context_length)
        # vLLM keeps one block for itself, and rounds the rest down.
        pool_bytes = (tokens + 2 * _CPU_BLOCK_SIZE) * model.kv_bytes_per_token
        options["kv_cache_memory_bytes"] = pool_bytes // min(settings.tensor_parallel_size, model.kv_shape(1)[2])
    if settings.tensor_parallel_size > 1:  # inside a Ray actor, vLLM would otherwise ask Ray for GPUs again
        options["distributed_executor_backend"] = "mp"
    if loras:
        rank = max(lora.config.r for lora in loras)
        supported = next((size for size in _LORA_RANKS if size >= rank), rank)
        # The CPU kernels read a row with no LoRA as "the last slot", which would give workers the
        # synthesizer's LoRA. A slot that is never filled keeps it zero.
        options |= {"enable_lora": True, "max_lora_rank": supported, "max_loras": len(loras) + on_cpu}
    if with_spans:
        options["worker_extension_cls"] = f"{_CONNECTOR_MODULE}.RankCalls"
        options["kv_transfer_config"] = KVTransferConfig(
            kv_connector="SpanConnector",
            kv_connector_module_path=_CONNECTOR_MODULE,
            kv_role="kv_both",
            # Recomputing would prefill the stand-in tokens and answer from noise.
            kv_load_failure_policy="fail",
        )
    return AsyncEngineArgs(
        model=str(model.fetch_weights()),
        dtype=str(model.dtype).removeprefix("torch."),
        load_format="dummy" if model.random_weights else "auto",
        max_model_len=_context_to_ask(model, settings),
        tensor_parallel_size=settings.tensor_parallel_size,
        gpu_memory_utilization=settings.gpu_memory_utilization,
        enable_prefix_caching=True,
        scheduling_policy="priority",
        generation_config="vllm",
        skip_tokenizer_init=True,
        disable_log_stats=True,
        use_tqdm_on_load=False,
        **options,
    )


def _context_to_ask(model: ModelFiles, settings: EngineSettings) -> int:
    # Left to choose, vLLM gives a LongRoPE model its short context, however large the pool.
    long_rope = (getattr(model.config, "rope_parameters", None) or {}).get("rope_type") == "longrope"
    return model.context_length if settings.max_model_len or settings.kv_cache_tokens or long_rope else _FIT_TO_POOL
