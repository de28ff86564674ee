"""Real small models, tiny random ones, and checkpoints for them."""

import copy

import torch
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    PreTrainedTokenizerFast,
)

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
_BYTES = {
    "vocab_size": 320,
    "initializer_range": 0.08,
}  # a GPU's sampler is slow in an interpreter, and bfloat16 coarse
_TOWER = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
_PICTURE = {"image_size": 56, "patch_size": 14}
_QWEN = {
    "vision_config": {"depth": 1, "hidden_size": 64, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 128},
    **{"image_token_id": 300, "video_token_id": 301, "vision_start_token_id": 302, "vision_end_token_id": 303},
}
_M_ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [6, 5, 5], "mrope_interleaved": True}
WRAPPERS = {  # vision-language models as the Hub has them: the language model's sizes, and the rest of the config
    "qwen3_vl": ({"head_dim": 32, "rope_parameters": _M_ROPE}, _QWEN),
    "qwen3_5": (
        {"head_dim": 32, "num_hidden_layers": 4, "rope_parameters": _M_ROPE | {"partial_rotary_factor": 1.0}}
        | {"linear_num_key_heads": 2, "linear_num_value_heads": 2, "tie_word_embeddings": False},
        _QWEN,
    ),
    "gemma3": (KINDS["windows"][1], {"vision_config": _TOWER | _PICTURE, "mm_tokens_per_image": 4}),
    "gemma4": (
        _WINDOWS
        | {"layer_types": ["sliding_attention", "sliding_attention", "full_attention"], "global_head_dim": 64}
        | {"hidden_size_per_layer_input": 0},
        {"vision_config": _TOWER | {"num_key_value_heads": 2, "head_dim": 32}, "image_token_id": 300},
    ),
    "llama4": (
        KINDS["chunks"][1],
        {
            "vision_config": _TOWER
            | _PICTURE
            | {
                "intermediate_size": 256,
                "projector_input_dim": 64,
                "projector_output_dim": 64,
                "vision_output_dim": 64,
            },
            "tie_word_embeddings": False,
        },
    ),
    "mistral3": (
        {"model_type": "mistral", "head_dim": 32, "sliding_window": None},
        {"vision_config": _TOWER | _PICTURE | {"model_type": "pixtral"}},
    ),
}


def small_folder():
    return fetch_folder(SMALL, ["*.json", "merges.txt", "model.safetensors"], "model")


def _tiny_sizes(options):
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 3, "num_attention_heads": 4}
    sizes |= {"num_key_value_heads": 2, "vocab_size": 49152, "max_position_embeddings": 4096}
    tokens = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2, "tie_word_embeddings": True}
    # Weights large enough that attention is sharp, so a key at the wrong position changes the output.
    return {"initializer_range": 0.15} | sizes | tokens | options


def tiny_config(model_type, **options):
    return AutoConfig.for_model(model_type, **_tiny_sizes(options))


def save_bytewise(folder, model_type, **options):
    """In bfloat16, with a token for each byte. `model_type` may be one of the WRAPPERS."""
    torch.manual_seed(0)
    if model_type in WRAPPERS:
        text, rest = WRAPPERS[model_type]
        config = AutoConfig.for_model(model_type, text_config=_tiny_sizes(_BYTES | text), **copy.deepcopy(rest))
        model = AutoModelForImageTextToText.from_config(config)
    else:
        model = AutoModelForCausalLM.from_config(tiny_config(model_type, **_BYTES | options))
    model.to(torch.bfloat16).save_pretrained(folder)
    pieces = ["<unk>", "<|im_start|>", "<|im_end|>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    bytewise = Tokenizer(models.BPE({piece: number for number, piece in enumerate(pieces)}, []))
    bytewise.pre_tokenizer, bytewise.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    bytewise.add_special_tokens(pieces[1:3])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=bytewise, eos_token=pieces[2])
    tokenizer.chat_template = AutoTokenizer.from_pretrained(small_folder()).chat_template
    tokenizer.save_pretrained(folder)
    return str(folder)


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
