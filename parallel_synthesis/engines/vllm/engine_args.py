"""What --engine_args may not do, known without importing vLLM."""

from collections.abc import Mapping
from typing import Any

from parallel_synthesis.errors import UserError

FP8_CACHES = ("fp8", "fp8_e4m3", "fp8_e5m2")
READABLE_CACHES = ("auto", "float16", "bfloat16", *FP8_CACHES)

# We need to know these before vLLM does.
_OWN_FLAGS = {
    "model": "--model_name",
    "tokenizer": "--model_name",
    "revision": "--model_name, with a folder",
    "dtype": "--dtype",
    "tensor_parallel_size": "--tensor_parallel_size",
    "data_parallel_size": "--replicas",
}
_ONE_CONNECTOR = "it would displace the connector that moves them"
_SPLIT_CACHES = "a rank would hold only a part of each token's cache"
_OUR_ADAPTER = "the synthesizer's adapter sets it"
# Each has the values that are harmless, and what is wrong with any other.
_BREAKS_MOVING: dict[str, tuple[tuple[Any, ...], str]] = {
    "kv_transfer_config": ((), _ONE_CONNECTOR),
    "kv_offloading_size": ((None,), _ONE_CONNECTOR),
    "worker_extension_cls": ((), _ONE_CONNECTOR),
    "worker_cls": (("auto",), _ONE_CONNECTOR),
    "enable_prefix_caching": ((True,), "they are found through the prefix cache"),
    "prefix_match_unit": ((None,), "they are found by whole blocks"),
    "pipeline_parallel_size": ((1,), _SPLIT_CACHES),
    "decode_context_parallel_size": ((1,), _SPLIT_CACHES),
    "prefill_context_parallel_size": ((1,), _SPLIT_CACHES),
    "kv_cache_dtype": (READABLE_CACHES, f"we read only {', '.join(READABLE_CACHES)}"),
    "kv_cache_dtype_skip_layers": ((None, []), "all layers must have one type of cache"),
    "disable_hybrid_kv_cache_manager": ((True, None), "all layers must share their blocks"),
    "hf_overrides": ((None, {}), "keys are rotated by the model's own config"),
    "hf_config_path": ((None,), "keys are rotated by the model's own config"),
    "scheduling_policy": (("priority",), "the synthesizer's request must go first"),
    "enable_lora": ((), _OUR_ADAPTER),
}
_DRAFTS_FROM_TOKENS = ("ngram", "ngram_gpu", "suffix")
_PACE_ONLY = frozenset(
    "max_num_seqs max_num_batched_tokens long_prefill_token_threshold enable_chunked_prefill async_scheduling "
    "gpu_memory_utilization kv_cache_memory_bytes num_gpu_blocks_override cpu_offload_gb block_size enforce_eager "
    "compilation_config cudagraph_capture_sizes max_cudagraph_capture_size optimization_level performance_mode "
    "disable_custom_all_reduce disable_log_stats hf_token".split()
)


def check(arguments: Mapping[str, Any], *, with_spans: bool) -> None:
    if own := next((name for name in arguments if name in _OWN_FLAGS), None):
        raise UserError(f"--engine_args cannot set {own}. Use {_OWN_FLAGS[own]}.")
    if with_spans and (obstacle := obstacle_to_moving(arguments)):
        raise UserError(f"parallel_kv cannot move caches with {obstacle}. Take it out of --engine_args.")


def obstacle_to_moving(arguments: Mapping[str, Any]) -> str | None:
    for name, (harmless, reason) in _BREAKS_MOVING.items():
        if name in arguments and arguments[name] not in harmless:
            return f"this {name}: {reason}"
    speculation = arguments.get("speculative_config")
    method = speculation.get("method", speculation.get("model")) if isinstance(speculation, dict) else None
    if (method := method or arguments.get("spec_method") or arguments.get("spec_model")) not in (
        None,
        *_DRAFTS_FROM_TOKENS,
    ):
        return f"speculative_config's {method}: a draft model has caches of its own, unlike ngram and suffix"
    return None


def affecting_answers(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those that a resumed run must keep. One that we do not know is among them."""
    return {name: value for name, value in arguments.items() if name not in _PACE_ONLY}
