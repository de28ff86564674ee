"""Settings of the match command."""

from dataclasses import dataclass, field
from pathlib import Path

from tyro.conf import Positional

from parallel_synthesis.callcheck.match.reward import PolicyName
from parallel_synthesis.errors import UserError
from parallel_synthesis.spec.engine import EngineSettings


@dataclass(frozen=True)
class MatchOptions:
    """What is scored."""

    inputs: Positional[tuple[str, ...]] = ()
    """A dataset.jsonl, and any number of key.sub=value overrides of the configuration."""
    config_name: str | None = None
    """Read NAME.yaml from --config_path."""
    config_path: Path = Path("conf")
    """The folder of configurations."""
    policy: PolicyName | None = None
    """Use the built-in reward with this policy, also where the configuration names a function."""
    generate: bool = False
    """Ask a model for the replies first, as generation.enabled=true does."""

    @property
    def overrides(self) -> list[str]:
        return [word for word in self.inputs if "=" in word and not Path(word).exists()]

    @property
    def dataset(self) -> str | None:
        names = [word for word in self.inputs if word not in self.overrides]
        if len(names) > 1:
            raise UserError(f"Give one dataset, not {' and '.join(names)}. An override is written key=value.")
        return names[0] if names else None

    @property
    def config_file(self) -> Path | None:
        if self.config_name is None:
            return None
        files = [self.config_path / f"{self.config_name}{suffix}" for suffix in (".yaml", ".yml", "")]
        return next((file for file in files if file.is_file()), files[0])


@dataclass(frozen=True)
class MatchSettings:
    """Score each row's last reply by exact tool match against its ground truth."""

    scoring: MatchOptions = field(default_factory=MatchOptions)
    engine: EngineSettings = field(default_factory=EngineSettings)

    def __post_init__(self) -> None:
        if self.engine.tool_format != "auto":
            raise UserError("--tool_format: match gives a server its tools natively, and a local model gets tags.")
