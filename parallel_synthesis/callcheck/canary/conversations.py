"""The YAML file of conversations."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

import yaml
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from parallel_synthesis.callcheck.rows import column_key, fault_of
from parallel_synthesis.errors import UserError
from parallel_synthesis.system.text_files import read_text

_Texts = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value or [])]


class Conversation(BaseModel):
    name: str
    messages: _Texts = Field(min_length=1)
    tools: _Texts = []
    """None named means all."""
    file_paths: _Texts = []


@dataclass(frozen=True)
class Sample:
    sample_id: int
    place: str
    conversation: Conversation | None
    fault: str | None = None


class _TextLoader(yaml.SafeLoader):
    """A user's turn may well be `no`, `007` or `2026-05-01`, and must reach the model as it was typed."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(("null", "merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def read_samples(path: Path, wanted: Collection[int]) -> list[Sample]:
    text = read_text(path)
    try:
        loader = _TextLoader(text)
        entries = _entries(loader.get_single_node())
        values = [loader.construct_document(entry) for entry in entries]
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        raise UserError(f"{path}{where}: not valid YAML ({getattr(error, 'problem', error)}).") from error
    if not entries:
        raise UserError(f"{path} has no list under `conversations:`.")
    if beyond := [number for number in wanted if not 1 <= number <= len(entries)]:
        raise UserError(f"--samples {beyond[0]}: {path} has conversations 1 to {len(entries)}.")
    return [
        _sample(number, f"{path}, line {entry.start_mark.line + 1}", value)
        for number, (entry, value) in enumerate(zip(entries, values, strict=True), 1)
        if not wanted or number in wanted
    ]


def _entries(root: yaml.Node | None) -> list[yaml.Node]:
    """As nodes, which know their lines."""
    if isinstance(root, yaml.MappingNode):
        root = next((value for key, value in root.value if str(key.value).lower() == "conversations"), None)
    return root.value if isinstance(root, yaml.SequenceNode) else []


def _sample(number: int, place: str, value: Any) -> Sample:
    fields = {column_key(str(key)): item for key, item in value.items()} if isinstance(value, dict) else value
    try:
        return Sample(number, place, Conversation.model_validate(fields))
    except ValidationError as error:
        hint = ". Put text that holds a colon in quotes" if isinstance(error.errors()[0]["input"], dict) else ""
        return Sample(number, place, None, fault_of(error) + hint * (error.errors()[0]["type"] == "string_type"))
