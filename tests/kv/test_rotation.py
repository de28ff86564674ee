"""Every architecture that transformers knows is either moved rightly or refused by name."""

from contextlib import suppress

import pytest
import torch
from transformers import CONFIG_MAPPING, AutoConfig, AutoModelForCausalLM

from parallel_synthesis.errors import UserError
from parallel_synthesis.kv.rotation import Rotary, add_cross_terms

SIZES = {"hidden_size": 64, "intermediate_size": 32, "moe_intermediate_size": 16, "vocab_size": 64, "pad_token_id": 0}
SIZES |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 4, "sliding_window": None}
# Their defaults do not build a model, or have parts that these sizes leave large.
NOT_BUILT = {"dbrx", "dots1", "lfm2_moe", "phi4_multimodal"}
FAR = 20_000  # past the position from which Ministral 3 scales its queries
TOLERANCE = 2e-3  # float32 angles that far on are good for about 1e-4
M_ROPE = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}
GRANITE_4 = {"num_hidden_layers": 2, "layer_types": ["attention"] * 2}


def tiny(model_type, **options):
    head = {} if model_type == "falcon" else {"head_dim": 16}  # Falcon derives it
    return AutoConfig.for_model(model_type, **(SIZES | head | options))


def error_of_moving(config, rotary):
    """How far keys and logits, computed far on, are from those computed at 0 and rotated there."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for weight in model.parameters():  # norms start as ones, which would hide where they stand
        weight += torch.randn_like(weight) * 0.15
    steps = torch.arange(8)[None]
    near, far = (model(steps + 3, position_ids=steps + start, use_cache=True) for start in (0, FAR))
    keys, far_keys = (torch.cat([layer.keys for layer in run.past_key_values.layers]) for run in (near, far))
    cos, sin = (part[:, None, None] for part in rotary.rotation(FAR))
    pairs = (add_cross_terms(keys * cos, keys, sin), far_keys), (near.logits, far.logits)
    return max(float((ours - theirs).norm() / theirs.norm()) for ours, theirs in pairs)


@pytest.mark.slow
def test_every_architecture_is_moved_rightly_or_refused_by_name():
    configs = []
    for name in CONFIG_MAPPING:
        with suppress(Exception):  # a few cannot be made with no arguments, or need other packages
            configs.append(CONFIG_MAPPING[name]().get_text_config())
    accepted = set()
    for config in configs:
        try:
            Rotary.of(config)
            accepted.add(config.model_type)
        except UserError as refusal:
            assert f"this {config.model_type} model" in str(refusal)
    assert len(configs) > 300 and accepted > {"llama", "qwen2", "qwen3", "qwen3_moe", "smollm3", "granite"}

    errors = {name: error_of_moving(tiny(name), Rotary.of(tiny(name))) for name in accepted - NOT_BUILT}
    assert {name: error for name, error in errors.items() if not error < TOLERANCE} == {}


@pytest.mark.parametrize(
    ("model_type", "options", "named"),
    [
        ("qwen2_5_vl", {"text_config": {"rope_parameters": M_ROPE}}, "M-RoPE"),
        ("qwen3_vl", {"text_config": {"rope_parameters": M_ROPE}}, "M-RoPE"),
        ("qwen3_vl", {}, "does not load as a causal language model"),
        ("mistral3", {"text_config": {"model_type": "ministral3"}}, "scaled by their absolute position"),
        ("hunyuan_v1_dense", {}, "norm on its keys after RoPE"),
        ("mellum", {}, "each kind of layer"),
        ("falcon", {"alibi": True}, "ALiBi"),
        ("granitemoehybrid", GRANITE_4, "NoPE"),
        ("llama", {"rope_parameters": {"rope_type": "unheard_of", "rope_theta": 1e4}}, "cannot read.*unheard_of"),
    ],
)
def test_a_refusal_names_the_obstacle(model_type, options, named):
    with pytest.raises(UserError, match=named):
        Rotary.of(AutoConfig.for_model(model_type, **options).get_text_config())


def test_granite_4_with_rope_is_moved_rightly():
    config = tiny("granitemoehybrid", **GRANITE_4, position_embedding_type="rope", mamba_n_heads=4)
    assert error_of_moving(config, Rotary.of(config)) < TOLERANCE


def test_ministral_3_is_refused_for_its_query_scaling_alone():
    scaled = tiny("ministral3")
    unscaled = tiny("ministral3", rope_parameters=scaled.rope_parameters | {"llama_4_scaling_beta": 0.0})
    rotary = Rotary.of(unscaled)
    assert error_of_moving(unscaled, rotary) < TOLERANCE < error_of_moving(scaled, rotary)
