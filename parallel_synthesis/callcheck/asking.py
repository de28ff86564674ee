"""One reply to each of many prompts, on any engine."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Template

from parallel_synthesis.chat.control_tokens import PROTOCOL_TAGS
from parallel_synthesis.engines.protocol import Engine, Reply, Sampling
from parallel_synthesis.transcript.messages import Message


def template_text(name: str) -> str:
    return (files(__package__) / "templates" / f"{name}.jinja").read_text("utf-8")


@cache
def _template(name: str) -> Template:
    return Template(template_text(name), trim_blocks=True)


def render(name: str, **values: Any) -> str:
    return _template(name).render(values).strip()


def with_system(system: str, turns: Sequence[Message]) -> list[Message]:
    """The turns' own system messages are joined to ours, since many templates take only one."""
    joined = "\n\n".join([system, *(turn.content for turn in turns if turn.role == "system")])
    return [Message(role="system", content=joined), *(turn for turn in turns if turn.role != "system")]


async def ask(engine: Engine, messages: Sequence[Message], sampling: Sampling) -> Reply:
    plain = [Message(role=turn.role, content=engine.plain(turn.content, PROTOCOL_TAGS)) for turn in messages]
    with closing(engine.start(plain)) as conversation:
        longest = max(min(sampling.max_new_tokens, conversation.room()), 1)
        return await conversation.reply(replace(sampling, max_new_tokens=longest))
