"""One agent's history with a server, which is sent whole with every request."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from parallel_synthesis.chat.turns import reply_message, result_messages
from parallel_synthesis.context import last_context, results_behind, with_text
from parallel_synthesis.engines.protocol import OnOutage, Reply, Sampling
from parallel_synthesis.engines.server.apis.base import Json
from parallel_synthesis.engines.server.completions import Completion, api_messages, without_bound_thinking
from parallel_synthesis.errors import GenerationError
from parallel_synthesis.transcript.messages import (
    IMAGE_TOKENS,
    Message,
    Result,
    ToolSchema,
    as_function,
    as_json,
    up_to_last_reply,
)
from parallel_synthesis.transcript.task_log import AgentState

if TYPE_CHECKING:
    from parallel_synthesis.engines.server.engine import ServerEngine

_BYTES_A_TOKEN = 3  # on the safe side for prose; the server's own count corrects it after each reply
_SMALLEST_CONTEXT = 512  # a lower count is no limit that was reached, but a placeholder, or leaves out cached tokens
# No tokenizer in use joins two of these into one token.
_WORD = re.compile(r"[^\W\d_]+|\d{1,3}")
_LEAST_TOKENS_A_WORD = 0.9


class ServerConversation:
    def __init__(self, engine: ServerEngine, messages: list[Message]) -> None:
        self._engine = engine
        self.messages = messages
        self.token_ids: list[int] = []
        self._echoes: dict[int, Json] = {}
        self._settled: list[Json] = []
        """The messages that have had a reply, as they were sent."""
        self._num_settled = 0
        self._reply_start = ""
        self._counted_messages = 0
        self._counted_tokens = 0

    def room(self) -> int:
        return self._engine.context_length - self._counted_tokens - _estimate(self.messages[self._counted_messages :])

    def count(self, text: str) -> int:
        return estimate_tokens(text)

    async def reply(
        self,
        sampling: Sampling,
        schemas: Sequence[ToolSchema] = (),
        *,
        last: bool = False,
        on_outage: OnOutage | None = None,
    ) -> Reply:
        tools = list(map(as_function, self.messages[0].tools))
        turns = self._settled + api_messages(self.messages, self._echoes, self._num_settled)
        completion = await self._engine.complete(
            turns, sampling, tools, last=last, reply_start=self._reply_start, on_outage=on_outage
        )
        self._check_whole(completion)
        self._settled, self._num_settled = turns, len(self.messages)
        text, reading = self._engine.read(completion, schemas)
        reply = Reply(
            text=text,
            finish="length" if completion.is_cut else "stop",
            prompt_tokens=completion.prompt_tokens or _estimate(self.messages),
            output_tokens=completion.output_tokens or estimate_tokens(text),
            reading=reading,
            cached_tokens=completion.cached_tokens,
            cache_write_tokens=completion.cache_write_tokens,
            discarded=completion.discarded,
            reasoning_tokens=completion.reasoning_tokens,
            echo=completion.echo,
        )
        self._echoes[len(self.messages)] = completion.echo
        self.messages.append(reply_message(text, reading, self.messages))
        self._counted_messages, self._counted_tokens = len(self.messages), reply.prompt_tokens + reply.output_tokens
        return reply

    def cut_reply(self, reply: Reply, num_chars: int) -> None:
        reply.text = self.messages[-1].content = reply.text[:num_chars]

    def tell(self, text: str, reply_start: str = "") -> None:
        if reply_start and not self._engine.takes_assistant_prefill:
            text = f"{text}\nBegin your reply with: {reply_start}"
        self.messages = [*up_to_last_reply(self.messages), Message(role="user", content=text)]
        self._reply_start = reply_start

    def observe(self, results: Sequence[Result]) -> None:
        told = result_messages(results, native=bool(self.messages[0].tools))
        self.messages, self._reply_start = [*up_to_last_reply(self.messages), *told], ""

    def replace_results(self, turn: int, text: str) -> list[int]:
        before, places = _estimate(self.messages[: self._counted_messages]), results_behind(self.messages, turn)
        self.messages[places] = with_text(self.messages[places], text, native=bool(self.messages[0].tools))
        # Scaled, since taking our high estimate from the server's count would leave too little.
        after = _estimate(self.messages[: self._counted_messages])
        self._counted_tokens = math.ceil(self._counted_tokens * after / before)
        self._settled, self._num_settled = [], 0
        self._unbind(range(turn + 1, len(self._echoes)))
        return []

    def restore(self, state: AgentState) -> None:
        assert state.last_reply
        record, counted = state.record, last_context(state.record).messages
        self.messages, self._echoes = counted + record.messages[len(counted) :], dict(state.echoes)
        self._reply_start = state.reply_start
        self._counted_messages = len(counted)
        self._counted_tokens = state.last_reply.turn.prompt_tokens + state.last_reply.generated_tokens
        for entry in record.set_aside:
            self._unbind(range(entry.behind_turn + 1, entry.from_turn))
            if entry.from_turn == len(record.turns):
                self.replace_results(entry.behind_turn, entry.text)

    def close(self) -> None:
        """The server holds nothing for us."""

    def _unbind(self, turns: range) -> None:
        """For the replies whose history has changed since."""
        for place in sorted(self._echoes)[turns.start : turns.stop]:
            self._echoes[place] = without_bound_thinking(self._echoes[place])

    def _check_whole(self, completion: Completion) -> None:
        """Ollama cuts a long prompt without a word. It shows as fewer tokens than the prompt has words."""
        counted, cached = completion.prompt_tokens or 0, completion.cached_tokens or 0
        if counted < max(_SMALLEST_CONTEXT, cached):
            return
        # Reasoning is left out, since templates drop it from the history.
        words = sum(len(_WORD.findall(message.text)) for message in self.messages)
        if counted < words * _LEAST_TOKENS_A_WORD:
            raise GenerationError(
                f"The server cut a prompt silently: it read {counted} tokens of {words} words. Raise its "
                "context length (OLLAMA_CONTEXT_LENGTH for Ollama), or pass the true one as --max_model_len."
            )


def estimate_tokens(text: str) -> int:
    return math.ceil(len(text.encode()) / _BYTES_A_TOKEN)


def _estimate(messages: Sequence[Message]) -> int:
    texts = (message.content + (as_json(message.tools) if message.tools else "") for message in messages)
    return sum(map(estimate_tokens, texts)) + IMAGE_TOKENS * sum(len(message.images) for message in messages)
