"""Errors and tool failures, grouped by their message."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from parallel_synthesis.errors import without_particulars
from parallel_synthesis.spec.tools import CODE_TOOLS
from parallel_synthesis.transcript.records import Row, ToolCallRecord

_MESSAGE_CHARS, _PATTERN_CHARS = 400, 1000
_SHORTEST_QUOTED_ARGUMENT = 3
_QUOTED = re.compile(r"(?<!\w)'[^']{1,200}'")
_EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception|Interrupt|Exit)\b.*", re.MULTILINE)


@dataclass
class FaultGroup:
    number: int
    source: str
    example: str
    """The first such message, as it was."""
    count: int = 0
    samples: set[str] = field(default_factory=set)

    @property
    def key(self) -> str:
        return f"fault-{self.number}"


class Faults:
    def __init__(self) -> None:
        self._groups: dict[tuple[str, str], FaultGroup] = {}

    @property
    def groups(self) -> list[FaultGroup]:
        """Those that ended a task first, and then the most frequent."""
        return sorted(self._groups.values(), key=lambda group: (group.source != "Run error", -group.count))

    def add(self, row: Row) -> list[str]:
        """The keys of the groups that the row is in."""
        keys: dict[str, None] = {}
        for source, message, common in _faults_in(row):
            pattern = without_particulars(common)
            fresh = FaultGroup(len(self._groups) + 1, source, message[:_MESSAGE_CHARS])
            group = self._groups.setdefault((source, pattern[:_PATTERN_CHARS]), fresh)
            group.count += 1
            group.samples.add(row.sample_id)
            keys[group.key] = None
        return list(keys)


def failure_line(call: ToolCallRecord) -> str:
    """The line of a failed call's result that says why."""
    text = call.result.strip()
    lines = _EXCEPTION.findall(text) or text.splitlines() or [""]
    return (lines[-1] if call.name in CODE_TOOLS else lines[0])[:2000]


def _faults_in(row: Row) -> Iterator[tuple[str, str, str]]:
    """Each with its source, its message, and that message without what was asked for."""
    for source, message in (
        ("Run error" if row.status == "error" else "Model", row.error),
        ("Scorer", row.scoring_error),
    ):
        if message:
            yield source, message, message
    for agent in row.agents:
        if agent.error and agent.error != row.error:
            yield "Lost worker" if agent.ending == "error" else "Model", agent.error, agent.error
        for call in agent.tool_calls:
            if not call.ok or call.service_failures:
                message = common = failure_line(call)
                for value in call.arguments.values():
                    for text in value if isinstance(value, list) else [value]:
                        if isinstance(text, str) and len(text) >= _SHORTEST_QUOTED_ARGUMENT:
                            common = common.replace(f": {text}:", ": *:")
                if call.service_failures:  # a service says its cause in quotes
                    yield f"{call.name[:40]} (outage)", message, common
                else:
                    yield call.name[:40], message, _QUOTED.sub("*", common)
