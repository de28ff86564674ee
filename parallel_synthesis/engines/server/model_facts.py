"""What can be learnt about a server's model without asking it anything."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from parallel_synthesis.chat.control_tokens import ControlTokens

# vLLM and SGLang; OpenRouter and Together; Groq; Mistral; Anthropic.
_LENGTH_KEYS = ("max_model_len", "context_length", "context_window", "max_context_length", "max_input_tokens")
_TOKENIZER_FILE = "tokenizer.json"


def entry_of(model_name: str, listing: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The model's own part of /v1/models."""
    return next((entry for entry in listing if entry.get("id") == model_name), {})


def context_length_in(entry: dict[str, Any]) -> int | None:
    return next((entry[key] for key in _LENGTH_KEYS if type(entry.get(key)) is int and entry[key] > 0), None)


def is_self_hosted(entry: dict[str, Any]) -> bool:
    """vLLM and SGLang, which can carry on from a reply that we begin."""
    return "max_model_len" in entry


def control_tokens_of(model_name: str) -> ControlTokens:
    """With the tokenizer's own, if the model is a folder or in the Hub's cache on this machine."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        path = Path(model_name).expanduser() / _TOKENIZER_FILE
        if not path.is_file() and "/" in model_name:
            from huggingface_hub import try_to_load_from_cache

            path = Path(str(try_to_load_from_cache(model_name, _TOKENIZER_FILE)))
        added = json.loads(path.read_bytes())["added_tokens"]
        return ControlTokens([t["content"] for t in added], [t["content"] for t in added if t["special"]])
    return ControlTokens()
