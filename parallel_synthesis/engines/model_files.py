"""What is known about a local model before its weights are loaded."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from transformers import CONFIG_MAPPING, AutoConfig, AutoTokenizer, GenerationConfig, PreTrainedConfig

from parallel_synthesis.chat.template import ChatFormat
from parallel_synthesis.engines.devices import pick_device
from parallel_synthesis.engines.vllm.environment import set_defaults
from parallel_synthesis.errors import UserError, describe
from parallel_synthesis.kv.architecture import Frequencies, head_shape, is_latent, local_layers, rope_frequencies
from parallel_synthesis.spec.engine import EngineSettings
from parallel_synthesis.system.digests import digest, sampled_digest
from parallel_synthesis.system.hub import fetch_folder, revision_of

_SMALL_FILES = ["*.json", "*.jinja", "merges.txt", "tokenizer.model"]
_WEIGHTS = ["model*.safetensors"]


@dataclass(frozen=True)
class ModelFiles:
    name: str
    folder: Path
    config: Any
    chat: ChatFormat
    stop_ids: frozenset[int]
    top_k: int
    """The model's own, as `generate` and `vllm serve` apply it; 0 is off."""
    context_length: int
    device: torch.device
    dtype: torch.dtype
    random_weights: bool = False
    """For timing a shape, with no weights to read."""

    @classmethod
    def read(cls, settings: EngineSettings, fallback_template: str | None = None) -> "ModelFiles":
        """`fallback_template` is the chat template for a tokenizer that has none."""
        device = pick_device(settings.device)
        name = settings.model_name
        folder = fetch_folder(name, _SMALL_FILES, "model")
        try:
            config = _config_in(folder, settings, device).get_text_config()
            tokenizer = AutoTokenizer.from_pretrained(folder)
            tokenizer.chat_template = tokenizer.chat_template or fallback_template
            chat = ChatFormat(
                tokenizer,
                thinking=not settings.disable_thinking,
                reasoning_effort=settings.reasoning_effort,
                date=settings.day,
            )
        except (OSError, ValueError, RuntimeError) as error:
            reader = "vLLM" if settings.engine == "vllm" else "transformers"
            raise UserError(f"{name} is not a model that {reader} reads: {describe(error)[:200]}") from error
        has_defaults = (folder / "generation_config.json").exists()
        defaults = GenerationConfig.from_pretrained(folder) if has_defaults else GenerationConfig()
        eos = defaults.eos_token_id if isinstance(defaults.eos_token_id, list) else [defaults.eos_token_id]
        stops = (*eos, chat.tokenizer.eos_token_id, chat.end_of_turn, chat.end_of_calls)
        stop_ids = frozenset(token for token in stops if token is not None)
        longest = getattr(config, "max_position_embeddings", None) or settings.max_model_len or 32768
        if (settings.max_model_len or 0) > longest:
            raise UserError(f"--max_model_len is above the {longest} positions of {name}.")
        context_length = min(settings.max_model_len or longest, settings.kv_cache_tokens or longest)
        if settings.dtype != "auto":
            dtype = getattr(torch, settings.dtype)
        else:
            dtype = torch.float32 if device.type == "cpu" else config.dtype or torch.bfloat16
        return cls(name, folder, config, chat, stop_ids, defaults.top_k or 0, context_length, device, dtype)

    def fetch_weights(self) -> Path:
        if self.random_weights:
            return self.folder
        folder = fetch_folder(self.name, _SMALL_FILES + _WEIGHTS, "model")
        if not any(folder.glob("*.safetensors")):
            raise UserError(f"{self.name} has no weights in the safetensors format.")
        return folder

    @cached_property
    def revision(self) -> str:
        """The Hub's commit, or a digest of the folder, so that a model that was trained further counts as changed."""
        files = sorted(
            {
                path
                for pattern in ("*config.json", "tokenizer.*", "*.jinja", *_WEIGHTS)
                for path in self.folder.glob(pattern)
            }
        )
        return revision_of(self.folder) or f"sha256:{digest(list(map(sampled_digest, files)))}"

    @cached_property
    def rope_frequencies(self) -> Frequencies:
        return rope_frequencies(self.config)

    @property
    def has_plain_cache(self) -> bool:
        """Every layer keeps a key and a value for every token."""
        try:
            return bool(self.rope_frequencies) and not is_latent(self.config) and not any(local_layers(self.config))
        except UserError:
            return False

    def kv_shape(self, num_tokens: int) -> tuple[int, int, int, int, int]:
        """[layers, key or value, KV heads, tokens, head size]."""
        heads, size = head_shape(self.config)
        return self.config.num_hidden_layers, 2, heads, num_tokens, size

    @property
    def kv_bytes_per_token(self) -> int:
        return torch.Size(self.kv_shape(1)).numel() * self.dtype.itemsize


def _config_in(folder: Path, settings: EngineSettings, device: torch.device) -> Any:
    stored, _ = PreTrainedConfig.get_config_dict(folder)
    if settings.engine != "vllm" or stored.get("model_type") in CONFIG_MAPPING:
        return AutoConfig.from_pretrained(folder)
    set_defaults(device, settings)
    from vllm.transformers_utils.config import get_config  # it has config classes that transformers lacks

    return get_config(folder, trust_remote_code=False)
