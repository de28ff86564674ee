"""Exact tool match, with eval-protocol's scores. What that score passes over in silence is noted as a caveat."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel

from parallel_synthesis.callcheck.matcher import ANY_ORDER, EXACT, calls_difference
from parallel_synthesis.chat.tags import CALL_CLOSE, CALL_OPEN
from parallel_synthesis.transcript.messages import Call

PolicyName = Literal["exact", "any_order"]
_POLICIES = {"exact": EXACT, "any_order": ANY_ORDER}


class EvaluateResult(BaseModel, extra="allow"):
    score: float
    reason: str | None = None
    is_score_valid: bool = True
    metrics: dict[str, Any] = {}


@dataclass
class Assessment:
    difference: str | None = None
    caveats: list[str] = field(default_factory=list)


def exact_tool_match_reward(
    messages: Sequence[Any], ground_truth: Any = None, *, policy: PolicyName = "exact", **_: Any
) -> EvaluateResult:
    """1.0 if the last message makes exactly the calls in `ground_truth["tool_calls"]`, else 0.0."""
    difference = assess(messages, ground_truth, policy).difference
    return EvaluateResult(score=float(not difference), reason=difference or "the calls match")


def assess(messages: Sequence[Any], ground_truth: Any, policy: PolicyName) -> Assessment:
    if not messages:
        return Assessment("there are no messages")
    if isinstance(ground_truth, str):
        try:
            ground_truth = json.loads(ground_truth)
        except ValueError:
            return Assessment(
                "the ground truth is not valid JSON", ["the ground truth is unusable, so no reply passes"]
            )
    truth = {} if ground_truth is None else _plain(ground_truth)
    if not isinstance(truth, Mapping):
        return Assessment("the ground truth is not an object", ["the ground truth is unusable, so no reply passes"])
    *earlier, last = map(_plain, messages)
    caveats: list[str] = []
    expected = _kept(truth.get("tool_calls") or [], "the ground truth", caveats)
    actual = _kept(last.get("tool_calls") or _in_tags(last.get("content"), caveats), "the reply", caveats)
    if not truth.get("tool_calls") and (CALL_OPEN in str(truth.get("content")) or "arguments" in truth):
        caveats.append("the ground truth has a call outside tool_calls, which is not read, so no call is expected")
    if last.get("role") != "assistant":
        caveats.append("the last message is no reply, yet it is the one scored")
    elif expected and not actual and any(message.get("tool_calls") for message in earlier):
        caveats.append("the calls are in an earlier message, and only the last is scored")
    if any(isinstance(call.arguments, str) for call in expected):
        caveats.append("the expected arguments are not valid JSON, and are compared as text")
    difference = calls_difference(expected, actual, _POLICIES[policy])
    if difference and not calls_difference(expected, actual, ANY_ORDER):
        caveats.append("only the order of the calls differs; see --policy any_order")
    return Assessment(difference, caveats)


def _kept(entries: Any, side: str, caveats: list[str]) -> list[Call]:
    calls = []
    for entry in map(_plain, entries if isinstance(entries, list | tuple) else [None]):
        function = entry.get("function") if isinstance(entry, Mapping) else None
        if isinstance(function, Mapping) and "arguments" in function:
            calls.append(Call.read(entry))
        elif isinstance(entry, Mapping) and "name" in entry:
            caveats.append(f"{side} has a call in the flat shape, with no `function`, which is dropped")
        else:
            caveats.append(f"{side} has a call with no function.arguments, which is dropped")
    return calls


def _in_tags(content: Any, caveats: list[str]) -> list[Any]:
    """Stricter than our agents' reader, as the original is: closed tags, each with one object of strict JSON."""
    *closed, rest = content.split(CALL_CLOSE) if isinstance(content, str) else [""]
    entries = []
    for source in [part.partition(CALL_OPEN)[2] for part in closed if CALL_OPEN in part] + [""] * (CALL_OPEN in rest):
        try:
            value = json.loads(source)
        except (ValueError, RecursionError):
            value = None
        if isinstance(value, dict) and {"type", "function"} <= value.keys():
            entries.append(value)
        elif isinstance(value, dict) and {"name", "arguments"} <= value.keys():
            entries.append({"function": {"name": value["name"], "arguments": value["arguments"]}})
        else:
            caveats.append(f"the reply has a broken or unclosed {CALL_OPEN}, which is dropped")
    return entries


def _plain(value: Any) -> Any:
    return value.model_dump() if isinstance(value, BaseModel) else value
