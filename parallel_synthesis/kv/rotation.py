"""Moves cached keys to other positions, by rotating them as the model's RoPE would have."""

import importlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from parallel_synthesis.errors import UserError, describe

_NOT_PLAIN_ROPE = "a position encoding other than plain RoPE"
# Nothing in their configs shows it. The norm's weights differ by dimension, so it does not commute with a rotation.
_KEY_NORM_AFTER_ROPE = ("hunyuan_v1_dense", "hunyuan_v1_moe")


@dataclass(frozen=True)
class Rotary:
    """A model's RoPE as plain numbers, so that it can travel to other processes."""

    frequencies: tuple[float, ...]
    head_dim: int
    layers_with_rope: tuple[bool, ...]

    @classmethod
    def of(cls, config: Any) -> "Rotary":
        """Read from the model's own rotary module. Refuses models whose keys cannot be moved."""
        try:
            return cls._read(config)
        except UserError:
            raise
        except Exception as error:  # each architecture brings code of its own, which can fail in any way
            raise _refusal(config, f"a position encoding that we cannot read ({describe(error)[:120]})") from error

    @classmethod
    def _read(cls, config: Any) -> "Rotary":
        from transformers import MODEL_FOR_CAUSAL_LM_MAPPING

        if obstacle := _obstacle(config):
            raise _refusal(config, obstacle)
        if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
            raise _refusal(config, "an architecture that transformers does not load as a causal language model")
        modeling = importlib.import_module(MODEL_FOR_CAUSAL_LM_MAPPING[type(config)].__module__)
        classes = [value for name, value in vars(modeling).items() if name.endswith("RotaryEmbedding")]
        if len(classes) != 1 or not hasattr(modeling, "apply_rotary_pos_emb"):
            raise _refusal(config, _NOT_PLAIN_ROPE)
        module = classes[0](config)
        # Despite its name, `no_rope_layers` holds 1 for a layer that has RoPE.
        flags = getattr(config, "no_rope_layers", None) or [1] * config.num_hidden_layers
        rotary = cls(
            tuple(module.inv_freq.tolist()),
            head_dim(config),
            tuple(map(bool, flags[: config.num_hidden_layers])),
        )
        if not rotary._agrees_with(module, modeling.apply_rotary_pos_emb):
            raise _refusal(config, "interleaved RoPE")
        return rotary

    def rotation(self, positions: int) -> tuple[torch.Tensor, torch.Tensor]:
        """For each layer, the cosines of all dimensions and the sines of the pairs that rotate."""
        return self._by_angles(positions * self._frequencies_by_layer)

    def at_each(self, positions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The same for each of many positions, in a layer that has RoPE."""
        return self._by_angles(positions[:, None] * positions.new_tensor(self.frequencies, dtype=torch.float64))

    def rotated(self, key: torch.Tensor, positions: int) -> torch.Tensor:
        """[layers, head_dim]: one key, `positions` further on, as each layer would have it."""
        cos, sin = self.rotation(positions)
        return add_cross_terms(key * cos, key, sin)

    def _by_angles(self, angles: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        # YaRN's attention factor is left out: a cached key carries it already.
        still = angles.new_ones(len(angles), self.head_dim - 2 * angles.shape[1])
        return torch.cat([angles.cos(), angles.cos(), still], dim=1).float(), angles.sin().float()

    @cached_property
    def _frequencies_by_layer(self) -> torch.Tensor:
        return torch.tensor(self.layers_with_rope)[:, None] * torch.tensor(self.frequencies, dtype=torch.float64)

    def _agrees_with(self, module: Any, apply_rope: Any) -> bool:
        width = 2 * len(self.frequencies)
        key = torch.linspace(-1, 1, width).expand(1, 1, 2, width)
        _, rotated = apply_rope(key, key, *module(key, torch.tensor([[0, 7]])))
        at_zero, at_seven = rotated[0, 0]
        return torch.allclose(Rotary(self.frequencies, width, (True,)).rotated(at_zero, 7)[0], at_seven, atol=1e-4)


def add_cross_terms(scaled: torch.Tensor, keys: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    """Completes a rotation in place, where `scaled` holds the keys times the cosines."""
    low, high = slice(sin.shape[-1]), slice(sin.shape[-1], 2 * sin.shape[-1])
    scaled[..., low].addcmul_(keys[..., high], sin, value=-1)
    scaled[..., high].addcmul_(keys[..., low], sin)
    return scaled


def head_dim(config: Any) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def cache_obstacle(config: Any) -> str | None:
    """What makes the model's state something other than a key and a value for each token and head."""
    if getattr(config, "kv_lora_rank", None):
        return "multi-head latent attention (MLA)"
    kinds = set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}
    if kinds or not hasattr(config, "num_attention_heads"):
        return f"recurrent or other special layers ({', '.join(sorted(kinds)) or config.model_type})"
    return None


def _obstacle(config: Any) -> str | None:
    if obstacle := cache_obstacle(config):
        return obstacle
    kinds = getattr(config, "layer_types", None)
    if "sliding_attention" in kinds if kinds else getattr(config, "sliding_window", None):
        return "sliding-window attention"
    return _position_obstacle(config)


def _position_obstacle(config: Any) -> str | None:
    """What keeps attention from being the same after every key is rotated by one amount."""
    rope = getattr(config, "rope_parameters", None) or {}
    if (rope_type := rope.get("rope_type")) in ("dynamic", "longrope"):
        return f"dynamic RoPE scaling ({rope_type})"
    if "mrope_section" in rope:
        return "multimodal RoPE (M-RoPE)"
    if any(isinstance(value, dict) for value in rope.values()):
        return "a RoPE for each kind of layer"
    # The synthesizer sits further on than the method defines (see layout.py), so its queries would be scaled more.
    if rope.get("llama_4_scaling_beta"):
        return "queries that are scaled by their absolute position"
    if config.model_type in _KEY_NORM_AFTER_ROPE:
        return "a norm on its keys after RoPE"
    # These two have a rotary module, which a switch leaves unused.
    if getattr(config, "alibi", False):
        return "ALiBi"
    if config.model_type == "granitemoehybrid" and config.position_embedding_type != "rope":
        return "no position encoding (NoPE)"
    return None


def _refusal(config: Any, obstacle: str) -> UserError:
    return UserError(
        f"parallel_kv cannot move the cache of this {config.model_type} model, which uses {obstacle}. "
        "Use --method text_mas."
    )
