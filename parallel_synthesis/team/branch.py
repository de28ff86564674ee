"""What a fork makes, and a join reads."""

from dataclasses import dataclass, field

from parallel_synthesis.engines.protocol import Span
from parallel_synthesis.transcript.messages import Message
from parallel_synthesis.transcript.records import AgentRecord


@dataclass(eq=False)
class Branch:
    """One worker's work, or one text that was only read. Its cache is freed with the last reference to it."""

    text: str = field(repr=False)
    answer: str | None
    """None if it gave none, or was only read."""
    span: Span | None = field(default=None, repr=False)
    role: str = ""
    assignment: str | None = None
    """Its own question, if that is not the synthesizer's. Empty for a text that was only read."""
    record: AgentRecord | None = field(default=None, repr=False)

    @property
    def messages(self) -> list[Message]:
        """Its whole conversation."""
        return self.record.messages if self.record else []

    @property
    def error(self) -> str | None:
        """Why it failed. A join leaves such a branch out."""
        return self.record.error if self.record else None
