"""The synthesizer's LoRA, read from a PEFT adapter folder."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from safetensors import safe_open
from safetensors.torch import save_file

from parallel_synthesis.errors import UserError

CONFIG_FILE = "adapter_config.json"
WEIGHTS_FILE = "adapter_model.safetensors"
_PEFT_PREFIX = "base_model.model."
_BACKBONE_COPIES = ("embed_tokens.weight", "lm_head.weight")
_ROWS_AT_ONCE = 8192


class AdapterConfig(BaseModel):
    r: int
    lora_alpha: float
    base_model_name_or_path: str | None = None
    use_rslora: bool = False
    alpha_pattern: dict[str, float] | None = None
    rank_pattern: dict[str, int] | None = None


@dataclass(frozen=True, eq=False)
class Lora:
    config: AdapterConfig
    factors: dict[str, tuple[torch.Tensor, torch.Tensor]]
    """A and B, by the name of the linear module that they adapt."""

    @property
    def scale(self) -> float:
        rank = self.config.r
        return self.config.lora_alpha / (math.sqrt(rank) if self.config.use_rslora else rank)

    @classmethod
    def load(cls, folder: Path) -> "Lora":
        """Reads the LoRA tensors only; `check_backbone_copies` looks at the others."""
        config = AdapterConfig.model_validate_json((folder / CONFIG_FILE).read_bytes())
        if config.alpha_pattern or config.rank_pattern:
            raise UserError(f"The adapter in {folder} varies its rank or alpha by layer, which is not supported.")
        factors = {}
        with safe_open(folder / WEIGHTS_FILE, "pt") as tensors:
            for name in tensors.keys():  # noqa: SIM118 (not a dict)
                if name.endswith(".lora_A.weight"):
                    module = name.removeprefix(_PEFT_PREFIX).removesuffix(".lora_A.weight")
                    up = tensors.get_tensor(name.replace(".lora_A.", ".lora_B."))
                    factors[module] = tensors.get_tensor(name), up
                elif not name.endswith((".lora_B.weight", *_BACKBONE_COPIES)):
                    raise UserError(f"The adapter in {folder} holds {name}, which is not part of a plain LoRA.")
        if any(module.endswith("kv_b_proj") for module in factors):
            raise UserError(
                f"The adapter in {folder} adapts kv_b_proj, which attention over a latent cache leaves out."
            )
        if not factors:
            raise UserError(f"The adapter in {folder} holds no LoRA tensors.")
        return cls(config, factors)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        config = self.config.model_dump(exclude_none=True) | {
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "target_modules": sorted({module.rpartition(".")[2] for module in self.factors}),
        }
        (folder / CONFIG_FILE).write_text(json.dumps(config, indent=2))
        tensors = {
            f"{_PEFT_PREFIX}{module}.lora_{letter}.weight": factor.detach().cpu().contiguous()
            for module, pair in self.factors.items()
            for letter, factor in zip("AB", pair, strict=True)
        }
        save_file(tensors, folder / WEIGHTS_FILE)

    def misfit(self, model: torch.nn.Module) -> str | None:
        """The first adapted module that the model lacks, or has in another size."""
        shapes = {name: tuple(weight.shape) for name, weight in model.named_parameters()}
        for module, (down, up) in self.factors.items():
            if shapes.get(f"{module}.weight") != (up.shape[0], down.shape[1]):
                return module
        return None


def check_backbone_copies(adapter_folder: Path, model_folder: Path) -> None:
    """The published adapter also holds cut copies of the embeddings. Only true copies may be skipped."""
    with safe_open(adapter_folder / WEIGHTS_FILE, "pt") as adapter:
        for name in adapter.keys():  # noqa: SIM118 (not a dict)
            ending = next((ending for ending in _BACKBONE_COPIES if name.endswith(ending)), None)
            if ending is None:
                continue
            # A model with tied embeddings stores no head.
            own = _find_tensor(model_folder, ending) or _find_tensor(model_folder, _BACKBONE_COPIES[0])
            if own is None or not _is_cut_copy(adapter.get_slice(name), own):
                raise UserError(
                    f"The checkpoint's {name} differs from the model's own. Only LoRA tensors are loaded, "
                    "so it would not behave as it was trained."
                )


def _find_tensor(model_folder: Path, ending: str) -> Any:
    for file in sorted(model_folder.glob("*.safetensors")):
        tensors = safe_open(file, "pt")
        for name in tensors.keys():  # noqa: SIM118 (not a dict)
            if name.endswith(ending):
                return tensors.get_slice(name)
    return None


def _is_cut_copy(copy: Any, own: Any) -> bool:
    rows, width = copy.get_shape()
    if rows > own.get_shape()[0] or width != own.get_shape()[1]:
        return False
    for start in range(0, rows, _ROWS_AT_ONCE):
        part = slice(start, min(start + _ROWS_AT_ONCE, rows))
        copied = copy[part]
        if not torch.equal(copied, own[part].to(copied.dtype)):
            return False
    return True
