"""Settings of the two canary commands."""

import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from tyro.conf import Positional

from parallel_synthesis.callcheck.canary.modes import Mode
from parallel_synthesis.errors import UserError


@dataclass(frozen=True)
class GenerateSettings:
    """Hold scripted conversations with a model on an OpenAI-compatible server, and log every tool call."""

    conversations: Positional[Path]
    """A YAML file of conversations."""
    model: Positional[str]
    """The name that the server knows."""
    mode: Mode = "chat_tools"
    """The API through which tools are offered."""
    tools: Path | None = None
    """A Python file of typed functions; by default sample_tools.py beside the YAML."""
    samples: str = ""
    """Only these conversations, counted from 1, such as 1,3,5."""
    output: Path | None = None
    """The log; .jsonl is added. Conversations that are run again replace their old lines."""
    base_url: str | None = None
    """By default BASE_URL, else OpenAI's. The key is OPENAI_API_KEY."""
    workers: int = 1
    """Conversations at once."""
    max_tool_rounds: int = 10
    """Rounds of calls in one turn."""
    temperature: float | None = None
    """By default the server's."""
    max_new_tokens: int | None = None
    """By default the server's."""
    debug: bool = False
    """Print every request and reply, with the key hidden."""

    def __post_init__(self) -> None:
        if self.workers < 1 or self.max_tool_rounds < 1:
            raise UserError("--workers and --max_tool_rounds must be at least 1.")
        if not re.fullmatch(r"[\d,\s]*", self.samples):
            raise UserError(f"--samples {self.samples}: give numbers with commas between, such as 1,3,5.")

    @property
    def sample_ids(self) -> set[int]:
        return set(map(int, re.findall(r"\d+", self.samples)))

    def log_path(self) -> Path:
        model = re.sub(r"[^\w.-]", "_", self.model)
        name = str(self.output or f"conversation_logs_{model}_{datetime.now():%Y%m%d%H%M%S}")
        return Path(name if name.endswith(".jsonl") else f"{name}.jsonl")


@dataclass(frozen=True)
class ScoreSettings:
    """Compare the tool calls of two canary logs, turn by turn."""

    file1: Positional[Path]
    """The reference log."""
    file2: Positional[Path]
    """The log to check."""
    tools: Path | None = None
    """The tools, for their type hints; by default sample_tools.py in this folder, else the logs' own schemas."""
    fail_on_diff: bool = False
    """Exit with 1 unless every turn is a match and every line is sound."""
    json: bool = False
    """Print one JSON object, with counts and turns, in place of the tables."""
