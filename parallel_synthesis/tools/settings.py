"""The tools' flags, and the limits and keys that they read from the environment."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, SecretStr, ValidationError

from parallel_synthesis.errors import UserError
from parallel_synthesis.setting_kinds import FREE_TO_CHANGE, INHERITED, RECORDED

ToolName = Literal["search", "visit", "parse_file", "PythonInterpreter"]
TOOL_NAMES: tuple[ToolName, ...] = get_args(ToolName)
_SHORTEST_KEY = 7  # anything shorter is a placeholder, and would match ordinary words


@dataclass(frozen=True)
class ToolSettings:
    """What the agents' tools may do."""

    disable_python_interpreter: Annotated[bool, INHERITED] = False
    """Take PythonInterpreter out of the tools and the prompt."""
    disable_web: Annotated[bool, INHERITED] = False
    """Take search and visit out of the tools and the prompt, unless they work on local documents."""
    python_sandbox: Literal["auto", "none"] = "auto"
    """auto needs bubblewrap. none runs the model's code with your own rights."""
    tool_cache: Annotated[Path | None, FREE_TO_CHANGE] = None
    """Keep search, visit and parse_file results here, so that later runs see the same web."""
    no_tools: Annotated[bool, INHERITED] = False
    """Offer no tools. A task's own paragraphs then stand in its prompt."""
    use_tools: Annotated[tuple[ToolName, ...], INHERITED] = ()
    """Offer these, in place of the benchmark's usual tools."""
    corpus: Annotated[Path | None, FREE_TO_CHANGE, INHERITED] = None
    """A folder of documents, or a table of them, for search and visit to work on in place of the web."""

    def __post_init__(self) -> None:
        if self.no_tools and (self.use_tools or self.corpus):
            raise UserError(f"--no_tools contradicts --{'corpus' if self.corpus else 'use_tools'}.")
        if self.corpus and self.use_tools and "search" not in self.use_tools:
            raise UserError("--corpus needs search among --use_tools.")
        if self.disable_python_interpreter and "PythonInterpreter" in self.use_tools:
            raise UserError("--disable_python_interpreter contradicts --use_tools PythonInterpreter.")

    def offered(self, usual: Collection[str], *, has_documents: bool) -> set[str]:
        """The names of the tools on offer, given the benchmark's usual ones."""
        names = set(self.use_tools or [*usual, *(("search", "visit") if self.corpus else ())])
        if self.disable_web and not has_documents:
            if {"search", "visit"} & set(self.use_tools):
                raise UserError("With no web and no --corpus, --use_tools cannot have search or visit.")
            names -= {"search", "visit"}
        return set() if self.no_tools else names - {"PythonInterpreter"} if self.disable_python_interpreter else names


class Environment(BaseModel, frozen=True, allow_inf_nan=False):
    """Each field is the variable of the same name in capitals."""

    serper_key_id: SecretStr = SecretStr("")
    serper_url: str = "https://google.serper.dev/search"
    serper_requests_per_second: PositiveFloat = 5
    jina_api_keys: SecretStr = SecretStr("")
    jina_url: str = "https://r.jina.ai/"
    jina_visit_timeout: Annotated[PositiveFloat, FREE_TO_CHANGE, RECORDED] = 35
    jina_visit_retries: Annotated[int, FREE_TO_CHANGE, RECORDED] = Field(default=3, ge=0)
    direct_visit_timeout: Annotated[PositiveFloat, FREE_TO_CHANGE, RECORDED] = 20
    visit_max_chars: Annotated[PositiveInt, RECORDED] = 18000
    visit_allow_hosts: str = ""
    parse_file_max_chars: Annotated[PositiveInt, RECORDED] = 30000
    parse_file_timeout: Annotated[PositiveFloat, FREE_TO_CHANGE, RECORDED] = 600
    whisper_model: Annotated[str, RECORDED] = "openai/whisper-small"
    tool_py_timeout: Annotated[PositiveFloat, RECORDED] = 35

    @classmethod
    def read(cls) -> "Environment":
        values = {name: os.environ.get(name.upper(), "").strip() for name in cls.model_fields}
        try:
            return cls.model_validate({name: value for name, value in values.items() if value})
        except ValidationError as error:
            fault = error.errors()[0]
            raise UserError(f"{str(fault['loc'][0]).upper()}={fault['input']}: {fault['msg']}.") from None

    @property
    def jina_keys(self) -> list[str]:
        return _items(self.jina_api_keys.get_secret_value())

    @property
    def allowed_hosts(self) -> list[str]:
        return _items(self.visit_allow_hosts.lower())

    def hide_keys(self, text: str) -> str:
        """Services and libraries quote a key back in their errors."""
        for key in (self.serper_key_id.get_secret_value(), *self.jina_keys):
            if len(key) >= _SHORTEST_KEY:
                text = text.replace(key, "[key]")
        return text


def _items(listed: str) -> list[str]:
    return listed.replace(",", " ").replace(";", " ").split()
