"""The optional parts of an install."""

from importlib.util import find_spec

from parallel_synthesis.errors import UserError

_MODULES = {
    "local": ("torch", "transformers"),
    "vllm": ("vllm",),
    "train": ("torch", "transformers", "peft", "accelerate"),
    "browser": ("playwright",),
    "ray": ("ray",),
}


def install_line(extra: str) -> str | None:
    """None if it is installed."""
    return None if all(map(find_spec, _MODULES[extra])) else f"pip install 'parallel-synthesis[{extra}]'"


def require(extra: str, user: str, or_else: str = "") -> None:
    if line := install_line(extra):
        raise UserError(f"{user} needs the {extra} extra: {line}{or_else}")
