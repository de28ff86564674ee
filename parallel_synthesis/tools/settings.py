"""The tools' flags, and the limits and keys that they read from the environment."""

import os
from collections.abc import Collection
from dataclasses import dataclass, replace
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
    tools: Annotated[Path | None, FREE_TO_CHANGE] = None
    """A Python file whose typed functions become tools. They run outside the sandbox."""
    mcp_config: Annotated[Path | None, FREE_TO_CHANGE] = None
    """A JSON file of `mcpServers`, whose tools are added. They run outside the sandbox."""
    vision_model: str | None = None
    """Adds the look tool, for pictures. The model runs through transformers, unless there is a --vision_base_url."""
    vision_base_url: Annotated[str | None, FREE_TO_CHANGE] = None
    """An OpenAI-compatible server for the look tool. Its key is VISION_API_KEY."""
    send_images: bool = False
    """Adds the look tool, which shows pictures to the agents' own model. For --engine openai."""

    def __post_init__(self) -> None:
        adding = "corpus", "use_tools", "tools", "mcp_config", "vision_model", "vision_base_url", "send_images"
        if self.no_tools and (flag := next((name for name in adding if getattr(self, name)), None)):
            raise UserError(f"--no_tools contradicts --{flag}.")
        if self.send_images and (self.vision_model or self.vision_base_url):
            raise UserError("--send_images shows pictures to the agents' own model, so it takes no vision model.")
        if self.corpus and self.use_tools and "search" not in self.use_tools:
            raise UserError("--corpus needs search among --use_tools.")
        if self.disable_python_interpreter and "PythonInterpreter" in self.use_tools:
            raise UserError("--disable_python_interpreter contradicts --use_tools PythonInterpreter.")

    def with_absolute_paths(self) -> "ToolSettings":
        tools, mcp_config = (path and path.expanduser().absolute() for path in (self.tools, self.mcp_config))
        return replace(self, tools=tools, mcp_config=mcp_config)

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
    archive_url: str = "https://web.archive.org"
    visit_max_chars: Annotated[PositiveInt, RECORDED] = 18000
    visit_allow_hosts: str = ""
    parse_file_max_chars: Annotated[PositiveInt, RECORDED] = 30000
    parse_file_timeout: Annotated[PositiveFloat, FREE_TO_CHANGE, RECORDED] = 600
    whisper_model: Annotated[str, RECORDED] = "openai/whisper-small"
    tool_py_timeout: Annotated[PositiveFloat, RECORDED] = 35
    own_tool_timeout: Annotated[PositiveFloat, RECORDED] = 120
    own_tool_max_chars: Annotated[PositiveInt, RECORDED] = 30000
    vision_device: str = ""
    tool_py_max_idle: PositiveInt = 1024
    tool_py_max_idle_mb: PositiveInt = 8192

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
        servers = [os.environ.get(f"{name}_API_KEY", "").strip() for name in ("OPENAI", "JUDGE", "VISION")]
        for key in (self.serper_key_id.get_secret_value(), *self.jina_keys, *servers):
            if len(key) >= _SHORTEST_KEY:
                text = text.replace(key, "[key]")
        return text


def _items(listed: str) -> list[str]:
    return listed.replace(",", " ").replace(";", " ").split()
