"""Which model runs, and on what."""

from dataclasses import dataclass
from typing import Literal

from parallel_synthesis.errors import UserError

EngineName = Literal["vllm", "transformers", "openai"]


@dataclass(frozen=True)
class EngineSettings:
    """The model, and what runs it."""

    model_name: str = "Qwen/Qwen3-14B"
    """A Hub id, a folder, or the name that the server knows."""
    engine: Literal["auto", "vllm", "transformers", "openai"] = "auto"
    """auto is vLLM where it is installed and there is a GPU, else transformers."""
    use_vllm: bool = False
    """The same as --engine vllm."""
    base_url: str | None = None
    """The server for --engine openai, such as http://localhost:8000/v1."""
    device: str = "auto"
    """auto, cpu, cuda or cuda:N."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """auto is float32 on a CPU and the model's own type on a GPU."""
    load_in_4bit: bool = False
    """NF4 weights (transformers, GPU)."""
    tensor_parallel_size: int = 1
    """GPUs that share the model (vLLM)."""
    gpu_memory_utilization: float = 0.85
    """Share of GPU memory for weights and the KV pool."""
    max_model_len: int | None = None
    """Context length; by default the model's own, or 32768 for a server."""
    kv_cache_tokens: int | None = None
    """Size of the KV pool; by default set from free memory."""
    span_memory_gb: float | None = None
    """Budget for workers' caches that wait for a synthesizer; by default a third of free RAM."""
    disable_thinking: bool = False
    """Ask a hybrid reasoning model, such as Qwen3, not to think."""

    def __post_init__(self) -> None:
        if self.use_vllm and self.engine not in ("auto", "vllm"):
            raise UserError(f"--use_vllm contradicts --engine {self.engine}.")
        if not 0 < self.gpu_memory_utilization <= 1:
            raise UserError("--gpu_memory_utilization must be above 0 and at most 1.")
        for flag in ("tensor_parallel_size", "max_model_len", "kv_cache_tokens", "span_memory_gb"):
            if (value := getattr(self, flag)) is not None and value <= 0:
                raise UserError(f"--{flag} must be above 0.")
