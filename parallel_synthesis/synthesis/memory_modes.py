"""How much of a worker the synthesizer is given: as positions of its cache, and as text."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile

from parallel_synthesis.formats.turns import portable_text, up_to_last_reply
from parallel_synthesis.kv.layout import SpanShape
from parallel_synthesis.records import MemoryMode, Message

WHOLE_TRANSCRIPTS: tuple[MemoryMode, ...] = ("full_prompt_output", "full_prompt_output_no_system")


@dataclass(frozen=True)
class SpanChoice:
    """Picks a worker's span, given where its replies lie among its tokens."""

    mode: MemoryMode
    is_anchored: bool
    """The prompt that the workers share is then in the anchor, and in no span."""
    system_tokens: int

    def __call__(self, outputs: Sequence[range]) -> SpanShape | None:
        first, last = outputs[0], outputs[-1]
        if self.mode == "each_turn_output":
            shape = SpanShape(tuple(filter(None, outputs)), first.start)
        elif self.mode == "final_output":
            shape = SpanShape.between(last.start, last.stop)
        elif self.is_anchored:
            shape = SpanShape.between(first.start, last.stop)
        else:
            shape = SpanShape.between(0 if self.mode == "full_prompt_output" else self.system_tokens, last.stop)
        return shape if shape.num_tokens else None


@dataclass(frozen=True)
class Transcript:
    """A worker's conversation as tokens, up to the end of its last reply."""

    token_ids: list[int]
    outputs: list[range]

    @property
    def first_prompt(self) -> list[int]:
        return self.token_ids[: self.outputs[0].start]


def as_text(messages: Sequence[Message], mode: MemoryMode, known: Sequence[Message] = ()) -> str:
    """`known` is the prompt that the synthesizer has itself. A transcript that begins with it does not repeat it."""
    replies = [message for message in messages if message.role == "assistant"]
    if mode not in WHOLE_TRANSCRIPTS:
        return "\n\n".join(map(portable_text, replies[-1:] if mode == "final_output" else replies))
    kept = up_to_last_reply(messages)
    if known and all(own.content.startswith(other.content) for own, other in zip(kept, known, strict=False)):
        kept = list(dropwhile(lambda message: message.role != "assistant", kept))
    kept = [message for message in kept if mode == "full_prompt_output" or message.role != "system"]
    return "\n\n".join(f"[{message.role}]\n{text}" for message in kept if (text := portable_text(message)))
