"""What a model had in its context at a turn: the stored transcript, with a line for each result that was evicted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from parallel_synthesis.chat.turns import result_messages
from parallel_synthesis.transcript.messages import Message, Result
from parallel_synthesis.transcript.records import AgentRecord


@dataclass(frozen=True)
class Context:
    messages: list[Message]
    token_ids: list[int]
    outputs: list[range]
    """Where each reply lies among the tokens."""


def context_at(record: AgentRecord, turn: int) -> Context:
    """As it stood once reply number `turn`, from 0, was written. One past the last is what the next reply will see."""
    hidden = {entry.behind_turn: entry for entry in record.set_aside if entry.from_turn <= turn}
    messages = list(record.messages)
    for entry in hidden.values():
        places = results_behind(messages, entry.behind_turn)
        messages[places] = with_text(messages[places], entry.text, native=bool(messages[0].tools))
    token_ids: list[int] = []
    outputs, position = [], 0
    for number, reply in enumerate(record.turns[: turn + 1]):
        token_ids += hidden[number - 1].token_ids if number - 1 in hidden else record.token_ids[position : reply.start]
        outputs.append(range(len(token_ids), len(token_ids) + reply.output_tokens))
        token_ids += record.token_ids[reply.start : reply.end]
        position = reply.end
    if turn < len(replies := _reply_places(messages)):
        return Context(messages[: replies[turn] + 1], token_ids, outputs)
    return Context(messages, token_ids + record.token_ids[position:], outputs)


def last_context(record: AgentRecord) -> Context:
    """Up to the end of the agent's last reply."""
    return context_at(record, max(len(_reply_places(record.messages)) - 1, 0))


def results_behind(messages: Sequence[Message], turn: int) -> slice:
    """The messages between that reply and the next."""
    replies = [*_reply_places(messages), len(messages)]
    return slice(replies[turn] + 1, replies[turn + 1])


def with_text(results: Sequence[Message], text: str, *, native: bool) -> list[Message]:
    """Each message keeps its place and its call's id, since servers refuse a call that has no result."""
    return result_messages([replace(message.result or Result(), text=text) for message in results], native=native)


def _reply_places(messages: Sequence[Message]) -> list[int]:
    return [place for place, message in enumerate(messages) if message.role == "assistant"]
