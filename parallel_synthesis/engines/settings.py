"""Which model runs, and on what."""

import datetime
import json
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from parallel_synthesis.errors import UserError
from parallel_synthesis.setting_kinds import FREE_TO_CHANGE, INHERITED, Mark

EngineName = Literal["vllm", "transformers", "openai"]
SERVER_CONTEXT = 32768
OUTAGE_TIMEOUT = 600
# The agent builds these itself, and reads one whole reply.
_NOT_IN_EXTRA_BODY = ("model", "messages", "tools", "stream", "n")


@dataclass(frozen=True)
class EngineSettings:
    """The model, and what runs it."""

    model_name: Annotated[str, INHERITED] = "Qwen/Qwen3-14B"
    """A Hub id, a folder, or the name that the server knows."""
    engine: Literal["auto", "vllm", "transformers", "openai"] = "auto"
    """auto is vLLM where it is installed and there is a GPU, else transformers."""
    use_vllm: Annotated[bool, FREE_TO_CHANGE] = False
    """The same as --engine vllm."""
    base_url: Annotated[str | None, FREE_TO_CHANGE] = None
    """The server for --engine openai, such as http://localhost:8000/v1."""
    device: Annotated[str, FREE_TO_CHANGE] = "auto"
    """auto, cpu, cuda or cuda:N."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """auto is float32 on a CPU and the model's own type on a GPU."""
    load_in_4bit: bool = False
    """NF4 weights (transformers, GPU)."""
    tensor_parallel_size: Annotated[int, FREE_TO_CHANGE] = 1
    """GPUs that share the model (vLLM)."""
    gpu_memory_utilization: Annotated[float, FREE_TO_CHANGE] = 0.85
    """Share of GPU memory for weights and the KV pool."""
    max_model_len: Annotated[int | None, Mark.INHERITED_WITH_MODEL] = None
    """Context length; by default the model's own (on vLLM, as much as fits), or a server's own, or else 32768."""
    kv_cache_tokens: Annotated[int | None, FREE_TO_CHANGE] = None
    """Size of the KV pool; by default set from free memory."""
    span_memory_gb: Annotated[float | None, FREE_TO_CHANGE] = None
    """Host memory for workers' spans and for paused questions' caches; by default a third of free RAM."""
    engine_args: Annotated[str | None, FREE_TO_CHANGE] = None
    """A JSON object of vLLM's engine arguments, which win over our own choices."""
    disable_thinking: Annotated[bool, INHERITED] = False
    """Ask a hybrid reasoning model, such as Qwen3, not to think."""
    tool_format: Literal["auto", "native", "tags"] = "auto"
    """native gives the tools to the template or the server; tags lists them in our prompt. auto prefers native."""
    reasoning_effort: Annotated[str | None, Mark.INHERITED_WITH_ENGINE] = None
    """Such as low, medium or high, for a server or a chat template that takes it."""
    extra_body: str | None = None
    """A JSON object of further fields for each request to a server. A null leaves a field out."""
    date: Annotated[str | None, INHERITED] = None
    """The day that the model is told it is, as YYYY-MM-DD; by default the day on which the run began."""
    outage_timeout: Annotated[float | None, FREE_TO_CHANGE] = None
    """Seconds to wait for a server that is away or limits the rate, before the run stops; by default 600."""

    def __post_init__(self) -> None:
        if self.use_vllm and self.engine not in ("auto", "vllm"):
            raise UserError(f"--use_vllm contradicts --engine {self.engine}.")
        if not 0 < self.gpu_memory_utilization <= 1:
            raise UserError("--gpu_memory_utilization must be above 0 and at most 1.")
        for flag in ("tensor_parallel_size", "max_model_len", "kv_cache_tokens", "span_memory_gb", "outage_timeout"):
            if (value := getattr(self, flag)) is not None and value <= 0:
                raise UserError(f"--{flag} must be above 0.")
        _ = self.extra_fields, self.vllm_arguments, self.day  # each refuses a faulty value

    @property
    def extra_fields(self) -> dict[str, Any]:
        fields = _json_object("extra_body", self.extra_body, '{"top_k": 20}')
        if taken := [name for name in _NOT_IN_EXTRA_BODY if name in fields]:
            raise UserError(f"--extra_body cannot set {taken[0]}.")
        return fields

    @property
    def vllm_arguments(self) -> dict[str, Any]:
        """Names may be spelt as `vllm serve` takes them."""
        given = _json_object("engine_args", self.engine_args, '{"max_num_seqs": 256}')
        return {name.lstrip("-").replace("-", "_"): value for name, value in given.items()}

    @property
    def day(self) -> datetime.date:
        try:
            return datetime.date.fromisoformat(str(self.date).strip()) if self.date else datetime.date.today()
        except ValueError:
            raise UserError(f"--date {self.date} is not a day written as YYYY-MM-DD.") from None


def _json_object(flag: str, text: str | None, example: str) -> dict[str, Any]:
    try:
        fields = json.loads(text or "{}")
    except (ValueError, RecursionError, TypeError) as error:
        raise UserError(f"--{flag} is not JSON ({error}). Quote it, as in '{example}'.") from None
    if not isinstance(fields, dict):
        raise UserError(f"--{flag} must be a JSON object, as in '{example}'.")
    return fields
