"""What a model's config says of its cache. Whether it can really be moved is settled by `rotation.probe`."""

import importlib
import math
from typing import Any

from parallel_synthesis.errors import UserError, describe

Frequencies = tuple[tuple[float, ...], ...]
"""RoPE's, for each layer."""

_LOCAL = {"sliding_attention", "chunked_attention"}


def rope_frequencies(config: Any) -> Frequencies:
    """From the model's own rotary module. Refuses a model whose cache is already seen not to move.

    M-RoPE needs nothing of its own, since its three positions are equal for text.
    """
    try:
        if obstacle := cache_obstacle(config) or _position_obstacle(config):
            raise refusal(config.model_type, obstacle)
        return _read(config)
    except UserError:
        raise
    except Exception as error:  # each architecture brings code of its own, which can fail in any way
        unread = f"a position encoding that we cannot read ({describe(error)[:120]})"
        raise refusal(config.model_type, unread) from error


def head_shape(config: Any) -> tuple[int, int]:
    """A layer's KV heads, and their size. MLA's one row a token is held as two halves, like a value and a key."""
    if getattr(config, "is_heterogeneous", False):  # only for sizing memory, so the largest stands for all
        return max(map(head_shape, config.per_layer_config), key=math.prod)
    if is_latent(config):
        return 1, (config.kv_lora_rank + config.qk_rope_head_dim) // 2
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    return heads, getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def parameter_counts(config: Any) -> tuple[int, int]:
    """Roughly how many the model's layers have, and how many of them each token goes through."""

    def first(*names: str) -> int:
        sizes = (vars(config).get(config.attribute_map.get(name, name)) for name in names)
        return next((size for size in sizes if size and isinstance(size, int)), 0)

    width, heads = config.hidden_size, first("num_attention_heads") or 1
    attention = 2 * width * (heads + (first("num_key_value_heads") or heads)) * (first("head_dim") or width // heads)
    experts = first("num_experts", "num_local_experts", "n_routed_experts")
    mlp = 3 * width * ((experts and first("moe_intermediate_size")) or first("intermediate_size") or 4 * width)
    stored, used = (experts, first("num_experts_per_tok") or 1) if experts else (1, 1)
    return (attention + mlp * stored) * config.num_hidden_layers, (attention + mlp * used) * config.num_hidden_layers


def is_latent(config: Any) -> bool:
    return bool(getattr(config, "kv_lora_rank", None))


def local_layers(config: Any) -> list[bool]:
    """For each layer, whether it sees only a window or a chunk."""
    if kinds := getattr(config, "layer_types", None):
        return [kind in _LOCAL for kind in kinds]
    return [bool(getattr(config, "sliding_window", None))] * config.num_hidden_layers


def cache_obstacle(config: Any) -> str | None:
    """What makes the model's state something other than one block of numbers for each token and layer."""
    if getattr(config, "index_topk", None):
        return "sparse attention, whose index is a second cache"
    kinds = set(getattr(config, "layer_types", None) or ()) - {"full_attention", *_LOCAL}
    if kinds or not hasattr(config, "num_attention_heads"):
        named = ", ".join(sorted(kinds)) or config.model_type
        return f"recurrent or other special layers ({named}), whose state cannot be cut or put side by side"
    if getattr(config, "is_heterogeneous", False):
        return "caches of different sizes in its layers"
    if not is_latent(config) and getattr(config, "v_head_dim", None) not in (None, head_shape(config)[1]):
        return "keys and values of different sizes"
    return None


def refusal(model_type: str, obstacle: str) -> UserError:
    return UserError(
        f"parallel_kv cannot move the cache of this {model_type} model, which uses {obstacle}. Use --method text_mas."
    )


def _read(config: Any) -> Frequencies:
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING

    if type(config) in MODEL_FOR_CAUSAL_LM_MAPPING:
        module = MODEL_FOR_CAUSAL_LM_MAPPING[type(config)].__module__
    elif config.base_config_key == "text_config":  # the language model inside a vision-language one
        module = type(config).__module__.replace(".configuration_", ".modeling_")
    else:
        raise refusal(config.model_type, "an architecture that transformers does not load as a causal language model")
    modeling = importlib.import_module(module)
    classes = [
        each for name, each in vars(modeling).items() if name.endswith("RotaryEmbedding") and "Vision" not in name
    ]
    if len(classes) != 1:
        raise refusal(config.model_type, "a position encoding other than RoPE")
    buffers = dict(classes[0](config).named_buffers())
    kinds = getattr(config, "layer_types", None) or [""] * config.num_hidden_layers
    found = [buffers.get(f"{kind}_inv_freq", buffers.get("inv_freq")) for kind in kinds]
    widths = {len(each) for each in found if each is not None}
    if len(widths) != 1:
        raise refusal(config.model_type, "a RoPE of another width in some layers")
    return tuple((0.0,) * min(widths) if each is None else tuple(each.tolist()) for each in found)


def _position_obstacle(config: Any) -> str | None:
    """What the probe would not show, since it runs once and looks at keys and values alone."""
    parameters = getattr(config, "rope_parameters", None) or {}
    for rope in (parameters, *(each for each in parameters.values() if isinstance(each, dict))):
        if (rope_type := rope.get("rope_type")) in ("dynamic", "longrope"):
            return f"dynamic RoPE scaling ({rope_type})"
        # The engines put a synthesizer behind the same spans at different positions, and would scale it differently.
        if rope.get("llama_4_scaling_beta"):
            return "queries that are scaled by their absolute position"
    return "ALiBi" if getattr(config, "alibi", False) else None
