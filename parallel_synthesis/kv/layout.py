"""Where each span goes in the synthesizer's cache, and at which positions.

Both engines give the token in slot s the position s. The method wants the synthesizer's prompt
right behind the longest span instead. RoPE sees only differences, so every cached key is rotated
by the same extra amount and the attention comes out as the method defines it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Layout = Literal["paper", "anchored"]
"""Those with the spans side by side, which a checkpoint is trained in."""
RunLayout = Literal["mended", Layout]


@dataclass(frozen=True)
class SpanShape:
    """The positions at which a span's tokens were computed, and the one that counts as its start."""

    runs: tuple[range, ...]
    origin: int

    @classmethod
    def between(cls, start: int, stop: int) -> "SpanShape":
        return cls((range(start, stop),), start)

    @property
    def num_tokens(self) -> int:
        return sum(map(len, self.runs))

    @property
    def extent(self) -> int:
        """Positions covered, gaps between turns included."""
        return self.runs[-1].stop - self.origin

    def tail(self, num_tokens: int) -> "SpanShape":
        """The last tokens only, which is where a worker concludes."""
        if num_tokens >= self.num_tokens:
            return self
        kept: list[range] = []
        for run in reversed(self.runs):
            if num_tokens > 0:
                kept.insert(0, run[-num_tokens:])
                num_tokens -= len(run)
        return SpanShape(tuple(kept), kept[0].start)


@dataclass(frozen=True)
class Placement:
    slot: int
    num_tokens: int
    shift: int
    """Positions by which the keys rotate."""
    frame: int
    """The position at which the span's start ends up. The mapper's key offset rotates by this."""


def lay_out(spans: Sequence[SpanShape], anchor_tokens: int = 0) -> list[Placement]:
    """Spans side by side. With an anchor, its placement comes first and the spans start behind it."""
    extra = sum(span.num_tokens for span in spans) - max((span.extent for span in spans), default=0)
    placements = [Placement(0, anchor_tokens, extra, extra)] if anchor_tokens else []
    slot, frame = anchor_tokens, anchor_tokens + extra
    for span in spans:
        placements.append(Placement(slot, span.num_tokens, frame - span.origin, frame))
        slot += span.num_tokens
    return placements
