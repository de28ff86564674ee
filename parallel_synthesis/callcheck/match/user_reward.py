"""A user's reward function, from the working folder. Such files import eval_protocol, which need not be installed."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from parallel_synthesis.callcheck.match.reward import EvaluateResult, exact_tool_match_reward
from parallel_synthesis.errors import UserError, describe

_OPTIONAL_FIELDS = ("content", "name", "tool_calls", "tool_call_id", "function_call", "id")


class Message(dict[str, Any]):
    """Users' functions read a message by key or by attribute, as their type hints had it converted."""

    def __getattr__(self, name: str) -> Any:
        if name not in self and name not in _OPTIONAL_FIELDS:
            raise AttributeError(name)
        value = self.get(name)
        if isinstance(value, list):
            return [Message(item) if isinstance(item, dict) else item for item in value]
        return Message(value) if isinstance(value, dict) else value

    def model_dump(self, **_: Any) -> dict[str, Any]:
        return dict(self)


def load_reward(function_path: str) -> Callable[..., Any]:
    module, _, name = function_path.replace(":", ".").rpartition(".")
    if "eval_protocol" not in sys.modules and importlib.util.find_spec("eval_protocol") is None:
        _offer_eval_protocol()
    sys.path.insert(0, str(Path.cwd()))
    try:
        return getattr(importlib.import_module(module), name)
    except Exception as error:
        raise UserError(
            f"The reward function {function_path} did not load from the working folder ({describe(error)}). "
            "--policy exact uses the built-in one."
        ) from error


def _reward_function(function: Callable[..., Any] | None = None, **_: Any) -> Any:
    return function or (lambda decorated: decorated)


def _offer_eval_protocol() -> None:
    records = {"EvaluateResult": EvaluateResult, "Message": Message, "MetricResult": Message}
    contents: dict[str, dict[str, Any]] = {
        "eval_protocol": records | {"reward_function": _reward_function},
        "eval_protocol.models": records,
        "eval_protocol.rewards": {},
        "eval_protocol.rewards.function_calling": {"exact_tool_match_reward": exact_tool_match_reward},
    }
    for name, names in contents.items():
        module = sys.modules[name] = ModuleType(name)
        vars(module).update(names, __path__=[])
        if "." in name:
            parent, _, child = name.rpartition(".")
            setattr(sys.modules[parent], child, module)
