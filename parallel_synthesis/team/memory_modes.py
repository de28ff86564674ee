"""How much of a worker the synthesizer is given: as positions of its cache, and as text."""

from collections.abc import Sequence
from dataclasses import dataclass

from parallel_synthesis.chat.turns import portable_text
from parallel_synthesis.kv.layout import SpanShape
from parallel_synthesis.team.prompts import Prompts, ShownMessage
from parallel_synthesis.transcript.messages import up_to_last_reply
from parallel_synthesis.transcript.records import MemoryMode, Message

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


def as_text(messages: Sequence[Message], mode: MemoryMode, prompts: Prompts, opening: Sequence[Message] = ()) -> str:
    """`opening` is the prompt that the synthesizer has itself."""
    replies = [message for message in messages if message.role == "assistant"]
    if mode not in WHOLE_TRANSCRIPTS:
        return "\n\n".join(map(portable_text, replies[-1:] if mode == "final_output" else replies))
    kept = up_to_last_reply(messages)
    is_shared = bool(opening) and all(a.content.startswith(b.content) for a, b in zip(kept, opening, strict=False))
    first_reply = next((place for place, message in enumerate(kept) if message.role == "assistant"), 0)
    shown = [ShownMessage(m.role, portable_text(m), is_shared and place < first_reply) for place, m in enumerate(kept)]
    return prompts.transcript([m for m in shown if m.text and (mode == "full_prompt_output" or m.role != "system")])
