"""What all groups of settings share: their checks, and the marks on their fields.

A field with no mark is of the experiment: it can change answers, so a resume must keep it and a replay inherits it.
"""

import difflib
import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, fields
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin, get_type_hints
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, ConfigDict, PlainSerializer, TypeAdapter, ValidationError

from parallel_synthesis.errors import UserError

ALIASES = {
    "workers": "parallel_kv_num_parallel_agents",
    "checkpoint": "parallel_kv_load_dir",
    "source_worker_memory_mode": "worker_memory_mode",
}
HIDDEN = "[key]"
# What people type that is not spelt like the real name.
_MEANT = {
    "limit": "max_samples", "num_samples": "max_samples", "model": "model_name", "num_workers": "workers",
    "num_agents": "workers", "agents": "workers", "max_tokens": "max_new_tokens", "max_steps": "max_tool_steps",
    "output": "output_dir", "out": "output_dir", "dataset": "tasks", "api_base": "base_url", "backend": "engine",
    "lora": "checkpoint", "prompt_version": "prompts",
}  # fmt: skip
_SECRET_NAME = re.compile(r"(^|[_-])(api.?key|key|token|secret|password|authorization)$", re.IGNORECASE)


class Mark(Enum):
    EXECUTION = auto()
    """It changes the pace or the place of a run, and not its answers."""
    PER_COMMAND = auto()
    """A resume takes it over only if its command names neither tasks nor model. A replay never does."""
    NOT_CARRIED = auto()
    """No stored run supplies it."""
    NOT_REPLAYED = auto()
    SEALED = auto()
    """It runs code or says where keys go, so a stranger's run cannot supply it. See `seal.py`."""


EXECUTION, PER_COMMAND, NOT_CARRIED, NOT_REPLAYED, SEALED = Mark


class For:
    """Marks a setting whose stored value was chosen for these others, and lapses when one of them changes."""

    def __init__(self, *names: str) -> None:
        self.names = names


@dataclass(frozen=True)
class PerTask:
    """Marks digests by task id. Two runs differ only on the tasks that both have."""

    noun: str


def _without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()


def without_secrets(value: Any) -> Any:
    """Proxies take a provider's key in the body."""
    if not isinstance(value, dict):
        return value
    return {name: HIDDEN if _SECRET_NAME.search(name) else without_secrets(inner) for name, inner in value.items()}


def _object_text(value: Any) -> str:
    try:
        parsed = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON ({error}). Quote it, as in '{{\"name\": 20}}'") from None
    if not isinstance(parsed, dict):
        raise ValueError("it must be a JSON object, as in '{\"name\": 20}'")
    return json.dumps(parsed, default=str)


InputPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
"""Absolute, so that a run resumes from any folder and a replica finds it."""
Address = Annotated[str, PlainSerializer(_without_credentials)]
JsonObject = Annotated[str, BeforeValidator(_object_text), PlainSerializer(lambda s: without_secrets(json.loads(s)))]


@dataclass(frozen=True)
class Setting:
    name: str
    hint: Any
    default: Any

    @property
    def marks(self) -> tuple[object, ...]:
        return getattr(self.hint, "__metadata__", ())

    def checked(self, value: Any) -> Any:
        """In its own type, also if it comes as typed after a flag. Raises ValueError with the reason."""
        if value is self.default:
            return value
        is_list = get_origin(get_args(self.hint)[0] if self.marks else self.hint) is tuple
        try:
            return _adapter(self.hint).validate_python([value] if is_list and isinstance(value, str | int) else value)
        except ValidationError as error:
            fault = error.errors()[0]
            reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "it must")
            reason = reason.partition(", unable")[0]
            raise ValueError(reason if fault["type"] == "value_error" else f"{reason}, not {fault['input']}") from None

    def as_flag(self, value: Any) -> Any:
        try:
            return self.checked(value)
        except ValueError as error:
            raise UserError(f"--{self.name}: {error}.") from None

    def stored(self, value: Any) -> Any:
        """As JSON data, with no key in it."""
        is_plain = value is None or isinstance(value, int | float)
        return value if is_plain else _adapter(self.hint).dump_python(value, mode="json")


@cache
def _adapter(hint: Any) -> TypeAdapter[Any]:
    return TypeAdapter(hint, config=ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False))


def _settings_of(kind: type) -> dict[str, Setting]:
    hints = get_type_hints(kind, include_extras=True)
    return {each.name: Setting(each.name, hints[each.name], each.default) for each in fields(kind)}


settings_of: Callable[[type], dict[str, Setting]] = cache(_settings_of)


def hint_for(name: str, known: Collection[str], prefix: str = "") -> str:
    """A sentence that names the nearest real name, if any is near."""
    meant = [_MEANT[name]] if _MEANT.get(name, "") in known else []
    containing = [real for real in known if len(name) > 3 and name in real]
    near = meant or difflib.get_close_matches(name, known, 1, 0.7) or containing
    if not near:
        return ""
    long = f", short for {prefix}{ALIASES[near[0]]}" if ALIASES.get(near[0]) in known else ""
    return f" Did you mean {prefix}{near[0]}{long}?"


def by_real_name(values: Mapping[str, Any], known: Collection[str], place: str) -> Iterator[tuple[str, Any]]:
    aliases = {alias: real for alias, real in ALIASES.items() if real in known}
    for name, value in values.items():
        if name not in known and name not in aliases:
            raise UserError(f"{place} has no setting {name}.{hint_for(name, [*aliases, *known])}")
        if name in aliases and values.get(aliases[name], value) != value:
            raise UserError(f"{place}: {name} contradicts {aliases[name]}.")
        yield aliases.get(name, name), value


class _TakesFlagNames(type):
    def __call__(cls, *values: Any, **named: Any) -> Any:
        return super().__call__(*values, **dict(by_real_name(named, settings_of(cls), cls.__name__)))


@dataclass(frozen=True)
class Settings(metaclass=_TakesFlagNames):
    """Checked in the same way whether it comes from flags, a file or Python."""

    def __post_init__(self) -> None:
        for name, setting in settings_of(type(self)).items():
            object.__setattr__(self, name, setting.as_flag(getattr(self, name)))
        self.check()

    def check(self) -> None:
        """Raises UserError for values that do not go together."""
