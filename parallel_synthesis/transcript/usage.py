"""What is paid for."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel

from parallel_synthesis.transcript.messages import OMIT_IF_EMPTY

Purpose = Literal["workers", "answer", "judge", "vision"]
"""`answer` is the synthesizer's part, or a single agent's."""


class Usage(BaseModel, frozen=True):
    input_tokens: int = 0
    cached_tokens: int = 0
    """Those of the input tokens that the engine did not compute again."""
    cache_write_tokens: Annotated[int, OMIT_IF_EMPTY] = 0
    """Those that a provider wrote to its cache."""
    output_tokens: int = 0
    searches: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: count + getattr(other, name) for name, count in self})

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(**{name: max(count - getattr(other, name), 0) for name, count in self})


@dataclass(frozen=True, slots=True)
class Charge:
    """Usage that has one price."""

    purpose: Purpose
    usage: Usage
    model: str | None = None
    """None for the run's own, or its workers'."""
    prompt_tokens: int = 0
    """Of a single request, since some models cost more above a length. 0 for a sum of short ones."""


def agents_usage(charges: Iterable[Charge]) -> Usage:
    return sum((charge.usage for charge in charges if charge.purpose in ("workers", "answer")), Usage())
