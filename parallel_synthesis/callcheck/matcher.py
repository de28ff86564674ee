"""The one matcher. A policy says what counts as the same, and a difference says what was not."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from parallel_synthesis.transcript.messages import Call, as_json

MAX_CALLS = 256
_SHOWN_CHARS = 80


@dataclass(frozen=True)
class Policy:
    in_order: bool = False
    numbers: Literal["as_written", "by_value"] = "as_written"
    """Whether 4 equals 4.0. Under neither does 1 equal true."""
    extra_arguments: bool = False
    """Allowed; and an absent argument then equals an expected null."""


EXACT = Policy(in_order=True)
ANY_ORDER = Policy()
SAME_VALUES = Policy(numbers="by_value")
HERMES = Policy(numbers="by_value", extra_arguments=True)


def calls_difference(expected: Sequence[Call], actual: Sequence[Call], policy: Policy) -> str | None:
    """None if the calls pair one to one."""
    if len(expected) != len(actual):
        return f"expected {_counted(expected)}, got {_counted(actual)}"
    if len(expected) > MAX_CALLS:
        raise ValueError(f"more than {MAX_CALLS} calls in one reply")
    faults = [_call_difference(*pair, policy) for pair in zip(expected, actual, strict=True)]
    if not any(faults):
        return None
    partners = _pair([[_call_difference(want, got, policy) is None for got in actual] for want in expected])
    if len(partners) == len(expected):
        return "the right calls, in another order" if policy.in_order else None
    if policy.in_order:
        return next(f"call {number}: {fault}" for number, fault in enumerate(faults, 1) if fault)
    want = next(call for number, call in enumerate(expected) if number not in partners.values())
    left_over = [call for number, call in enumerate(actual) if number not in partners]
    return _call_difference(want, next((got for got in left_over if got.name == want.name), left_over[0]), policy)


def value_difference(expected: Any, actual: Any, policy: Policy, path: str = "") -> str | None:
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key in expected | actual:
            where = f"{path}.{key}" if path else key
            if key not in actual or key not in expected:
                return f"{where} is {'missing' if key in expected else 'not expected'}"
            if fault := value_difference(expected[key], actual[key], policy, where):
                return fault
        return None
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        pairs = enumerate(zip(expected, actual, strict=True))
        return next(filter(None, (value_difference(*pair, policy, f"{path}[{n}]") for n, pair in pairs)), None)
    are_numbers = {type(expected), type(actual)} <= {int, float}
    if (policy.numbers == "by_value" and are_numbers and expected == actual) or _text(expected) == _text(actual):
        return None
    return f"{path or 'the value'}: expected {_shown(expected)}, got {_shown(actual)}"


def _call_difference(expected: Call, actual: Call, policy: Policy) -> str | None:
    if expected.name != actual.name:
        return f"expected {expected.name}, got {actual.name}"
    arguments = actual.arguments
    if policy.extra_arguments and isinstance(expected.arguments, dict) and isinstance(arguments, dict):
        wanted = expected.arguments.items()
        arguments = {name: arguments.get(name) for name, value in wanted if name in arguments or value is None}
    fault = value_difference(expected.arguments, arguments, policy)
    fault = fault or value_difference(dict(expected.extra), dict(actual.extra), policy, "function")
    return fault and f"{expected.name}: {fault}"


def _pair(fits: list[list[bool]]) -> dict[int, int]:
    """A largest matching, as expected call by actual call. Taking the first that fits can block a later one."""
    partners: dict[int, int] = {}

    def place(want: int, tried: set[int]) -> bool:
        for got in sorted((n for n, fit in enumerate(fits[want]) if fit), key=partners.__contains__):
            if got not in tried:
                tried.add(got)
                if got not in partners or place(partners[got], tried):
                    partners[got] = want
                    return True
        return False

    for want in range(len(fits)):
        place(want, set())
    return partners


def _counted(calls: Sequence[Call]) -> str:
    names = ", ".join(str(call.name) for call in calls[:8])
    return f"{len(calls)} call{'s' * (len(calls) > 1)} ({names})" if calls else "no call"


def _text(value: Any) -> str:
    return json.dumps(value, default=str)


def _shown(value: Any) -> str:
    text = as_json(value)
    return text if len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]}..."
