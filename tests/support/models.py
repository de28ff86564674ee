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


def save_checkpoint(folder, model_name):
    """In the published format, by PEFT itself, with a mapper that is not the identity and a LoRA that is not zero."""
    torch.manual_seed(1)
    config = LoraConfig(r=16, lora_alpha=32, target_modules=["q_proj", "k_proj", "v_proj", "o_proj"])
    model = get_peft_model(load_reference(model_name), config)
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.02)
    model.save_pretrained(folder / "judger_lora", save_embedding_layers=False)
    mapper = {
        "net.0.weight": torch.randn(32, 3),
        "net.0.bias": torch.randn(32),
        "net.2.weight": torch.randn(4, 32) * 0.05,
        "net.2.bias": torch.randn(4) * 0.3,
    }
    torch.save(mapper, folder / "cache_mapper.pt")
    return str(folder)
