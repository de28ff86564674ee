"""The tools' flags, and the limits and keys that they read from the environment."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, SecretStr, ValidationError

from parallel_synthesis.errors import UserError
from parallel_synthesis.setting_kinds import FREE_TO_CHANGE, INHERITED, RECORDED

_SHORTEST_KEY = 7  # anything shorter is a placeholder, and would match ordinary words


@dataclass(frozen=True)
class ToolSettings:
    """What the agents' tools may do."""

    disable_python_interpreter: Annotated[bool, INHERITED] = False
    """Take PythonInterpreter out of the tools and the prompt."""
    disable_web: Annotated[bool, INHERITED] = False
    """Take search and visit out of the tools and the prompt, as --demo does."""
    python_sandbox: Literal["auto", "none"] = "auto"
    """auto needs bubblewrap. none runs the model's code with your own rights."""
    tool_cache: Annotated[Path | None, FREE_TO_CHANGE] = None
    """Keep search, visit and parse_file results here, so that later runs see the same web."""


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
