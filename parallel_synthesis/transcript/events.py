"""Events: what an agent has just done. The journal, the display and the row are all made from them."""

import time
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter

from parallel_synthesis.transcript.messages import OMIT_IF_EMPTY, Message
from parallel_synthesis.transcript.records import (
    AgentKind,
    AgentRecord,
    Ending,
    Eviction,
    Handover,
    ToolCallRecord,
    TurnRecord,
)
from parallel_synthesis.transcript.usage import Usage


class Progress(BaseModel):
    """Where an agent stands in its loop, beyond what its transcript shows."""

    steps: int = 0
    recalls: Annotated[int, OMIT_IF_EMPTY] = 0
    """Turns that cost no step, since they only brought back results that had been evicted."""
    stumbles: int = 0
    """Turns with no call, or only repeats, since the last new result."""
    last_turn: Ending | None = None
    """Set once the agent is asked for its answer, to the reason for that."""
    was_asked_outright: bool = False
    result_tokens: int | None = None
    """The room that the latest results were given; None if the latest message holds none."""


class _Event(BaseModel):
    time: float = Field(default_factory=time.time)


class TaskStarted(_Event):
    """It comes again each time that the task is resumed."""

    type: Literal["task_started"] = "task_started"
    task_id: str
    task_key: str
    attempt: int
    question: str = ""


class Paused(_Event):
    """The task makes room in the KV pool for others, or has its own back."""

    type: Literal["paused"] = "paused"
    is_paused: bool


class AgentEvent(_Event):
    role: str


class AgentStarted(AgentEvent):
    type: Literal["agent_started"] = "agent_started"
    name: str
    kind: AgentKind
    messages: list[Message]
    token_ids: list[int]
    memory_tokens: int = 0
    prefilled_tokens: int | None = None
    """Tokens that were computed for it beforehand: the anchor counts for the first worker."""
    given: list[Handover] = []
    assignment: Annotated[str | None, OMIT_IF_EMPTY] = None
    model: Annotated[str | None, OMIT_IF_EMPTY] = None


class Kept(AgentEvent):
    """A worker that had finished in an attempt which then failed."""

    type: Literal["kept"] = "kept"
    record: AgentRecord


class Replied(AgentEvent):
    type: Literal["replied"] = "replied"
    message: Message
    token_ids: list[int]
    turn: TurnRecord
    generated_tokens: int
    """More than the turn's output if an invented result was cut from it."""
    answer: str | None
    format_errors: list[str]
    progress: Progress
    echo: dict[str, Any] = {}
    """What the server wants back with this reply."""
    ttft_sec: float | None = None
    cache_prepare_sec: float | None = None
    model: Annotated[str | None, OMIT_IF_EMPTY] = None


class Called(AgentEvent):
    type: Literal["called"] = "called"
    call_id: str | None
    name: str


class Returned(AgentEvent):
    type: Literal["returned"] = "returned"
    record: ToolCallRecord


class Told(AgentEvent):
    """The messages that follow the latest reply, in place of any that followed it before."""

    type: Literal["told"] = "told"
    messages: list[Message]
    token_ids: list[int]
    reply_start: str = ""
    set_aside: Annotated[list[Eviction], OMIT_IF_EMPTY] = []
    """Earlier results that made room for these messages."""
    progress: Progress


class Waiting(AgentEvent):
    """The agent's request waits for an outage to end. With no `reason`, it has."""

    type: Literal["waiting"] = "waiting"
    reason: str | None


class Ended(AgentEvent):
    type: Literal["ended"] = "ended"
    ending: Ending
    final_answer: str | None = None
    error: str | None = None
    discarded: Annotated[Usage | None, OMIT_IF_EMPTY] = None
    model: Annotated[str | None, OMIT_IF_EMPTY] = None


Event = TaskStarted | Paused | AgentStarted | Kept | Replied | Called | Returned | Told | Waiting | Ended
EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="type")])
