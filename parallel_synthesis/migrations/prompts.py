"""Formats 1 and 2 named their prompts by a number. `texts/` has what the numbers stood for."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from parallel_synthesis.spec.inputs import FORMAT_VERSION
from parallel_synthesis.system.digests import digest
from parallel_synthesis.system.text_files import read_text

_TEXTS = Path(__file__).parent / "texts"
_SMALL_MODEL_BYTES = 5 * 2**30

FetchWeights = Callable[[], Path] | None


def current_template(text: str, *, was_small: bool = False) -> str:
    """Templates could word things differently for a small local model."""
    return text.replace("is_small_model", str(was_small).lower())


def with_prompt_text(
    fields: Mapping[str, Any], own_folder: str | None = None, *, was_small: bool, began_replies: bool = True
) -> dict[str, Any]:
    """The text in place of the numbers. If the user's own templates have changed or gone, their digest stays."""
    version = 2 if fields.get("prompt_version") == 2 else 1
    built_in = _templates_in(_TEXTS / str(version))
    own = _templates_in(Path(own_folder).expanduser()) if own_folder else {}
    stored = {name: own.get(name, text) for name, text in built_in.items() if name != "transcript.jinja"}
    templates = built_in | {name: current_template(text, was_small=was_small) for name, text in stored.items()}
    unused = [kind for kind, was_used in (("reminder", was_small), ("reply_start", began_replies)) if not was_used]
    if unused and "nudges.jinja" in templates and "nudges.jinja" not in own:
        templates["nudges.jinja"] = f"{{% if kind not in {unused} %}}\n{templates['nudges.jinja']}{{% endif %}}\n"
    is_whole = fields.get("prompts_digest") in (None, digest(stored))
    tool_version = 1 if fields.get("tool_version", version) == 1 else 2
    return {name: value for name, value in fields.items() if name not in ("prompt_version", "tool_version")} | {
        "prompt_set": f"{Path(own_folder).name}/" if own_folder else f"format-{version}",
        "prompt_templates": templates,
        "prompts_digest": digest(templates) if is_whole else fields["prompts_digest"],
        "tool_schemas": json.loads(read_text(_TEXTS / f"{tool_version}/tools.json")),
    }


def current_card(card: Mapping[str, Any], fetch_weights: FetchWeights) -> Mapping[str, Any]:
    """`fetch_weights` gives the folder of the model that the checkpoint is for."""
    if card.get("format_version", 1) not in (1, 2):
        return card
    card = _for_a_checkpoint(card, fetch_weights)
    if card["prompt_set"] == "format-1":  # the same words for GAIA, and now fit for any other benchmark
        card["prompt_templates"] |= _templates_in(_TEXTS / "1-checkpoint")
    return card | {"format_version": FORMAT_VERSION}


def current_training(settings: Mapping[str, Any], fetch_weights: FetchWeights) -> Mapping[str, Any]:
    """The settings in a training's log."""
    if "prompt_templates" in settings:
        return settings
    fields = {"tool_format": "tags", "objective": "labels", **settings}
    fields["prompts_digest"] = fields.pop("prompts", None)
    return _for_a_checkpoint(fields, fetch_weights)


def _for_a_checkpoint(fields: Mapping[str, Any], fetch_weights: FetchWeights) -> dict[str, Any]:
    weights = fetch_weights().glob("*.safetensors") if fetch_weights and fields.get("prompt_version") == 2 else ()
    current = with_prompt_text(fields, was_small=0 < sum(path.stat().st_size for path in weights) < _SMALL_MODEL_BYTES)
    if current["prompts_digest"] == digest(current["prompt_templates"]):
        current["prompts_digest"] = None  # the name of the set says enough
    return current


def _templates_in(folder: Path) -> dict[str, str]:
    return {path.name: read_text(path) for path in sorted(folder.glob("*.jinja"))}
