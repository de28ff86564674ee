"""Loading a model's weights for the transformers engine."""

import importlib.util
from typing import Any

import torch
from torch import nn
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    BitsAndBytesConfig,
)

from parallel_synthesis.engines.hf import attention
from parallel_synthesis.engines.model_files import ModelFiles
from parallel_synthesis.errors import UserError
from parallel_synthesis.kv.architecture import cache_obstacle
from parallel_synthesis.kv.cpu_attention import HAS_ONEDNN


def load_model(model: ModelFiles, load_in_4bit: bool = False, *, trainable: bool = False) -> Any:
    check_cache(model)
    options = {"dtype": model.dtype, "attn_implementation": attention.NAME}
    if load_in_4bit:
        options["quantization_config"] = _four_bit(model)
    if model.random_weights:
        with model.device:
            network = AutoModelForCausalLM.from_config(model.config, **options)
    else:
        folder = model.fetch_weights()
        is_causal = type(AutoConfig.from_pretrained(folder)) in MODEL_FOR_CAUSAL_LM_MAPPING
        kind = AutoModelForCausalLM if is_causal else AutoModelForImageTextToText
        network = kind.from_pretrained(folder, device_map=model.device, **options)
    network.eval().requires_grad_(False)
    attention.prepare(network)
    if model.device.type == "cpu" and _can_pack(model.dtype) and not trainable:
        _pack_linears(network)
    return network


class PackedLinear(nn.Module):
    """A weight laid out once for oneDNN. The default kernel repacks it on every call with more than one row."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight, 16)
        self._bias = linear.bias

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, "none", [], "")


def _can_pack(dtype: torch.dtype) -> bool:
    if not HAS_ONEDNN:
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _pack_linears(network: nn.Module) -> None:
    # By name, so that each old weight is freed before the next is packed.
    for name in [name for name, module in network.named_modules() if type(module) is nn.Linear]:
        linear = network.get_submodule(name)
        assert isinstance(linear, nn.Linear)
        network.set_submodule(name, PackedLinear(linear))


def check_cache(model: ModelFiles) -> None:
    if obstacle := cache_obstacle(model.config):
        raise UserError(f"The transformers engine cannot run {obstacle}. Use --engine vllm or --engine openai.")


def _four_bit(model: ModelFiles) -> Any:
    if model.device.type != "cuda":
        raise UserError("--load_in_4bit needs a CUDA GPU.")
    if importlib.util.find_spec("bitsandbytes") is None:
        raise UserError("--load_in_4bit needs bitsandbytes: pip install bitsandbytes")
    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=model.dtype,
    )
