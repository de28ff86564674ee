"""How much of a worker the synthesizer is given: as positions of its cache, and as text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from parallel_synthesis.formats.turns import portable_text, up_to_last_reply
from parallel_synthesis.kv.layout import SpanShape
from parallel_synthesis.records import Message

MemoryMode = Literal["final_output", "each_turn_output", "full_prompt_output", "full_prompt_output_no_system"]


@dataclass(frozen=True)
class Transcript:
    """A worker's conversation as tokens, up to the end of its last reply."""

    token_ids: list[int]
    outputs: list[range]
    system_tokens: int

    @property
    def first_prompt(self) -> list[int]:
        return self.token_ids[: self.outputs[0].start]

    def span(self, mode: MemoryMode) -> SpanShape | None:
        """None if the mode keeps no token."""
        last = self.outputs[-1]
        if mode == "each_turn_output":
            shape = SpanShape(tuple(filter(None, self.outputs)), self.outputs[0].start)
        else:
            starts = {"final_output": last.start, "full_prompt_output": 0}
            shape = SpanShape.between(starts.get(mode, self.system_tokens), last.stop)
        return shape if shape.num_tokens else None


def as_text(messages: Sequence[Message], mode: MemoryMode) -> str:
    replies = [message for message in messages if message.role == "assistant"]
    if mode in ("final_output", "each_turn_output"):
        return "\n\n".join(map(portable_text, replies[-1:] if mode == "final_output" else replies))
    kept = [m for m in up_to_last_reply(messages) if mode == "full_prompt_output" or m.role != "system"]
    return "\n\n".join(f"[{message.role}]\n{portable_text(message)}" for message in kept)
