"""Messages in OpenAI's shape, from another framework or a client, as text."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from parallel_synthesis.chat import tags
from parallel_synthesis.errors import UserError
from parallel_synthesis.team.prompts import Prompts, ShownMessage
from parallel_synthesis.transcript.messages import Call


class Part(BaseModel, extra="allow"):
    type: str
    text: str = ""


class OpenAIMessage(BaseModel):
    role: str
    content: str | list[Part] | None = None
    tool_calls: list[dict[str, Any]] | None = None

    @property
    def text(self) -> str:
        said = (
            self.content if isinstance(self.content, str) else "\n".join(p.text for p in self.content or () if p.text)
        )
        return tags.write_reply("", said, list(map(Call.read, self.tool_calls))) if self.tool_calls else said


_MESSAGES = TypeAdapter(list[OpenAIMessage])


def read_messages(given: Sequence[Mapping[str, Any]]) -> list[OpenAIMessage]:
    try:
        return _MESSAGES.validate_python([each.model_dump() if isinstance(each, BaseModel) else each for each in given])
    except (ValidationError, TypeError):
        raise UserError("A prompt is a text, or a list of OpenAI messages, each with a role and its content.") from None


def as_transcript(messages: Sequence[OpenAIMessage], prompts: Prompts) -> str:
    return prompts.transcript([ShownMessage(each.role, each.text, False) for each in messages if each.text])


def as_question(messages: Sequence[OpenAIMessage], prompts: Prompts) -> tuple[str, str]:
    """The last message, and all before it as its context."""
    if not messages or messages[-1].role != "user" or not messages[-1].text.strip():
        raise UserError("The last message must be the user's, and have text.")
    earlier = as_transcript(messages[:-1], prompts)
    return messages[-1].text, earlier and prompts.planning("earlier_turns", earlier)
