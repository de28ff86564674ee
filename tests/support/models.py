"""Real small models, tiny random ones, and checkpoints for them."""

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from parallel_synthesis.system.hub import fetch_folder

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE = "ibm-granite/granite-4.0-350m"
YARN = {"rope_type": "yarn", "rope_theta": 10000.0, "factor": 4.0, "original_max_position_embeddings": 1024}
TINY = {
    "qwen3": ("qwen3", {"head_dim": 32}),
    "yarn": ("qwen3", {"head_dim": 32, "rope_parameters": YARN}),
    "smollm3": ("smollm3", {"no_rope_layers": [1, 0, 1]}),
}
_WINDOWS = {
    "head_dim": 32,
    "sliding_window": 16,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
}
_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 1, "tie_word_embeddings": False}
# vLLM's CPU kernel takes only DeepSeek's own size of latent.
_LATENT = {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "q_lora_rank": 48, "qk_nope_head_dim": 32, "v_head_dim": 32}
_LATENT |= {"tie_word_embeddings": False}  # which vLLM would not heed here
_LATENT_YARN = YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}
KINDS = {
    "windows": ("gemma3_text", _WINDOWS | {"query_pre_attn_scalar": 32}),  # with a RoPE for each kind of layer
    "sinks": ("gpt_oss", _WINDOWS | _EXPERTS),
    "chunks": (  # with interleaved RoPE, a layer that has none, and queries that it scales by position
        "llama4_text",
        _EXPERTS
        | {"head_dim": 32, "attention_chunk_size": 32, "no_rope_layers": [1, 0, 1], "floor_scale": 16}
        | {"intermediate_size_mlp": 128, "moe_layers": [], "interleave_moe_layer_step": 0},
    ),
    "interleaved": ("glm4", {"head_dim": 32}),
    "mla": (
        "deepseek_v3",
        _LATENT | {"num_key_value_heads": 4, "first_k_dense_replace": 3, "rope_parameters": _LATENT_YARN},
    ),
}


def small_folder():
    return fetch_folder(SMALL, ["*.json", "merges.txt", "model.safetensors"], "model")


def tiny_config(model_type, **options):
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 3, "num_attention_heads": 4}
    sizes |= {"num_key_value_heads": 2, "vocab_size": 49152, "max_position_embeddings": 4096}
    tokens = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2, "tie_word_embeddings": True}
    # Weights large enough that attention is sharp, so a key at the wrong position changes the output.
    return AutoConfig.for_model(model_type, initializer_range=0.15, **(sizes | tokens | options))


def save_tiny(folder, model_type, template=None, **options):
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(tiny_config(model_type, **options)).save_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(small_folder())
    tokenizer.chat_template = template or tokenizer.chat_template
    tokenizer.save_pretrained(folder)
    return str(folder)


def load_reference(model_name):
    folder = small_folder() if model_name == SMALL else model_name
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    model.name_or_path = model_name
    return model


def save_checkpoint(folder, model_name, lora_std=0.02):
    """In the published format, by PEFT itself, with a mapper that is not the identity and a LoRA that is not zero."""
    torch.manual_seed(1)
    config = LoraConfig(r=16, lora_alpha=32, target_modules=["q_proj", "k_proj", "v_proj", "o_proj"])
    model = get_peft_model(load_reference(model_name), config)
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=lora_std)
    model.save_pretrained(folder / "judger_lora", save_embedding_layers=False)
    mapper = {
        "net.0.weight": torch.randn(32, 3),
        "net.0.bias": torch.randn(32),
        "net.2.weight": torch.randn(4, 32) * 0.05,
        "net.2.bias": torch.randn(4) * 0.3,
    }
    torch.save(mapper, folder / "cache_mapper.pt")
    return str(folder)
