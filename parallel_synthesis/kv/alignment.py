"""Finds a worker's cached tokens in the prompt that quotes it. Labels, and whatever was written anew, have no cache."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from parallel_synthesis.kv.layout import SpanShape

# Fewer tokens in a row often agree by chance, and their cache would then be of another passage.
_SHORTEST_MATCH = 8


@dataclass(frozen=True)
class Match:
    """Tokens in a row that the prompt and a span both have."""

    position: int
    """In the prompt."""
    offset: int
    """Among the span's tokens."""
    num_tokens: int
    shift: int
    """How much further on they stand in the prompt than where they were computed."""

    @property
    def stop(self) -> int:
        return self.position + self.num_tokens


@dataclass(frozen=True)
class Section:
    """A stretch of the synthesizer's prompt that ends with one worker's text, and how its cache is to be made."""

    start: int
    token_ids: tuple[int, ...]
    matches: tuple[Match, ...]
    num_recomputed: int
    """Of the matched tokens. The others are always computed."""
    probe_ids: tuple[int, ...]
    """What the synthesizer reads last. Its attention chooses the tokens."""

    @property
    def stop(self) -> int:
        return self.start + len(self.token_ids)

    @cached_property
    def missing(self) -> list[int]:
        """The places, counted from the section's start, of the tokens that the worker's span lacks."""
        starts = [self.start, *(match.stop for match in self.matches)]
        gaps = map(range, starts, [*(match.position for match in self.matches), self.stop])
        return [position - self.start for gap in gaps for position in gap]

    @property
    def num_matched(self) -> int:
        return sum(match.num_tokens for match in self.matches)

    @property
    def num_reused(self) -> int:
        return self.num_matched - self.num_recomputed

    @property
    def needs_probe(self) -> bool:
        return bool(self.num_reused and self.num_recomputed)

    @property
    def num_computed(self) -> int:
        """All tokens that go through the model for it."""
        return len(self.token_ids) - self.num_reused + len(self.probe_ids) * self.needs_probe


def align(prompt_ids: Sequence[int], within: range, span_ids: Sequence[int], shape: SpanShape) -> list[Match]:
    """In the prompt's order. Of several places in the span, the next one behind the last match is taken."""
    origins = [position for run in shape.runs for position in run]
    offsets = defaultdict(list)
    for offset, tokens in enumerate(zip(*(span_ids[skip:] for skip in range(_SHORTEST_MATCH)), strict=False)):
        offsets[tokens].append(offset)
    matches, position, cursor = [], within.start, 0
    while position + _SHORTEST_MATCH <= within.stop:
        if not (found := offsets.get(tuple(prompt_ids[position : position + _SHORTEST_MATCH]))):
            position += 1
            continue
        start, first = position, found[min(bisect_left(found, cursor), len(found) - 1)]
        cursor, shift = first, position - origins[first]
        while (
            position < within.stop
            and cursor < len(span_ids)
            and (prompt_ids[position], position - shift) == (span_ids[cursor], origins[cursor])
        ):
            position, cursor = position + 1, cursor + 1
        matches.append(Match(start, first, position - start, shift))
    return matches
