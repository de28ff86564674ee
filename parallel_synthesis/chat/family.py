"""What a family's file tells the reader."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from parallel_synthesis.transcript.messages import Call, Reasoning, Text, ToolSchema

Tools = Mapping[str, ToolSchema]
"""The tools on offer, by name."""
Found = tuple[list[Call] | list[Text] | list[Reasoning], int]
"""What a piece of markup holds, and the position at which it ends."""


class CallSyntaxError(ValueError):
    """A call that cannot be read. The message goes back to the model."""


@dataclass(frozen=True)
class Form:
    """One piece of markup, usually a call."""

    opening: re.Pattern[str]
    read: Callable[[re.Match[str], Tools], Found]
    closing: str = ""
    """Where reading goes on after a broken call. With none, the rest of the reply is lost with it."""


@dataclass(frozen=True)
class Thought:
    opening: str
    closing: str


@dataclass(frozen=True)
class Family:
    forms: tuple[Form, ...]
    markers: str
    """A regular expression for the tags that outside text must not bring into a prompt."""
    thought: Thought | None = None
    result_openings: tuple[str, ...] = ()
    """After a call, these show that the model has begun to make up the result."""
