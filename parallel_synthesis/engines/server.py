"""An OpenAI-compatible server as an engine. It has text only, so it cannot do parallel_kv."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import openai

from parallel_synthesis.engines.control_tokens import ControlTokens
from parallel_synthesis.engines.protocol import Memory, Reply, Sampling
from parallel_synthesis.engines.settings import EngineSettings
from parallel_synthesis.errors import ContextOverflow, EngineDead, GenerationError, UserError, describe
from parallel_synthesis.records import Message

if TYPE_CHECKING:
    from parallel_synthesis.kv.lora import Lora

_DEFAULT_CONTEXT = 32768
_BYTES_A_TOKEN = 3  # on the safe side for prose; the server's own count corrects it after each reply
_RETRIES = 4
_SHORTEST_KEY = 7  # anything shorter is a placeholder, such as EMPTY, and would match ordinary words
_TIMEOUT_SEC = 1800
_TOO_LONG = re.compile(r"context.(length|size|window)|maximum.{0,20}length|too (long|many tokens)", re.IGNORECASE)


class ServerEngine:
    def __init__(self, settings: EngineSettings) -> None:
        base_url = settings.base_url or ""
        if urlsplit(base_url).scheme not in ("http", "https"):
            raise UserError("--base_url must start with http:// or https://, as in http://localhost:8000/v1.")
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        self._client = openai.AsyncOpenAI(
            base_url=base_url, api_key=self._key or "none", max_retries=_RETRIES, timeout=_TIMEOUT_SEC
        )
        self._settings = settings
        self._control_tokens = ControlTokens()
        self.context_length = settings.max_model_len or _DEFAULT_CONTEXT
        self.generated_tokens = 0

    def plain(self, text: str, keep: Collection[str] = ()) -> str:
        return self._control_tokens.defuse(text, keep)

    def start(
        self,
        messages: Sequence[Message],
        *,
        capture: bool = False,
        memory: Memory | None = None,
        lora: Lora | None = None,
        urgent: bool = False,
    ) -> ServerConversation:
        if capture or memory or lora:
            raise UserError("A server gives no access to its KV cache or its adapters.")
        return ServerConversation(self, list(messages))

    async def close(self) -> None:
        await self._client.close()

    def chat_body(
        self, messages: Sequence[dict[str, Any]], sampling: Sampling, tools: Sequence[dict[str, Any]] = ()
    ) -> dict[str, Any]:
        body: dict[str, Any] = {
            "model": self._settings.model_name,
            "messages": messages,
            "max_tokens": sampling.max_new_tokens,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "seed": sampling.seed,
        }
        if tools:
            body["tools"] = tools
        if self._settings.disable_thinking:
            body["chat_template_kwargs"] = {"enable_thinking": False}
        if sampling.ignore_eos:
            body["ignore_eos"] = True
        return body

    async def complete(self, messages: Sequence[Message], sampling: Sampling) -> Reply:
        body = self.chat_body([message.model_dump() for message in messages], sampling)
        completion = await self.post("/chat/completions", body)
        try:
            choice, usage = completion["choices"][0], completion.get("usage") or {}
            text = _with_tags(choice["message"]).encode("utf-8", "replace").decode()
        except (LookupError, TypeError, AttributeError) as error:
            raise GenerationError(f"The server's reply is no chat completion: {self.hide_key(completion)}") from error
        reply = Reply(
            text=text,
            finish="length" if choice.get("finish_reason") == "length" else "stop",
            prompt_tokens=usage.get("prompt_tokens") or sum(estimate_tokens(m.content) for m in messages),
            output_tokens=usage.get("completion_tokens") or estimate_tokens(text),
        )
        self.generated_tokens += reply.output_tokens
        return reply

    async def post(self, path: str, body: dict[str, Any]) -> Any:
        """One request, with retries, and with failures sorted by who can act."""
        headers = {} if self._key else {"Authorization": openai.omit}
        try:
            return await self._client.post(path, body=body, cast_to=object, options={"headers": headers})
        except openai.APITimeoutError as error:
            raise GenerationError(f"The server did not reply in {_TIMEOUT_SEC} s.") from error
        except openai.APIConnectionError as error:
            if type(error.__cause__).__name__ == "ConnectError":
                raise EngineDead(f"No server answers at {self._host}. Check --base_url.") from error
            raise GenerationError("The server dropped the connection.") from error
        except openai.APIStatusError as error:
            raise self._sort(error) from None
        except json.JSONDecodeError as error:
            raise GenerationError(f"The server's reply is not JSON: {describe(error)}") from None

    def hide_key(self, said: object) -> str:
        """As one short line."""
        return self.without_key(" ".join(str(said).split()))[:300]

    def without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if len(self._key) >= _SHORTEST_KEY else text

    @property
    def _host(self) -> str:
        return f"{self._client.base_url.host}:{self._client.base_url.port or self._client.base_url.scheme}"

    def _sort(self, error: openai.APIStatusError) -> Exception:
        said = f"HTTP {error.status_code}: {self.hide_key(error.body or error.message)}"
        if error.status_code in (401, 403):
            return EngineDead(f"The server at {self._host} refused the key in OPENAI_API_KEY ({said}).")
        if error.status_code == 404:
            return EngineDead(f"Check --base_url and the model's name: the server at {self._host} says {said}")
        if error.status_code == 413 or (error.status_code == 400 and _TOO_LONG.search(said)):
            return ContextOverflow(f"The prompt is too long for the server ({said}). Set --max_model_len.")
        return GenerationError(f"The server failed a request ({said}).")


class ServerConversation:
    def __init__(self, engine: ServerEngine, messages: list[Message]) -> None:
        self._engine = engine
        self.messages = messages
        self.token_ids: list[int] = []
        self._counted_messages = 0
        self._counted_tokens = 0

    def room(self) -> int:
        uncounted = sum(self.count(message.content) for message in self.messages[self._counted_messages :])
        return self._engine.context_length - self._counted_tokens - uncounted

    def count(self, text: str) -> int:
        return estimate_tokens(text)

    async def reply(self, sampling: Sampling) -> Reply:
        reply = await self._engine.complete(self.messages, sampling)
        self.messages.append(Message(role="assistant", content=reply.text))
        self._counted_messages = len(self.messages)
        self._counted_tokens = reply.prompt_tokens + reply.output_tokens
        return reply

    def cut_reply(self, reply: Reply, num_chars: int) -> None:
        reply.text = reply.text[:num_chars]
        self.messages[-1] = Message(role="assistant", content=reply.text)

    def tell(self, text: str) -> None:
        if self.messages[-1].role == "user":
            self.messages.pop()
        self.messages.append(Message(role="user", content=text))

    def close(self) -> None:
        """The server holds nothing for us."""


def estimate_tokens(text: str) -> int:
    return math.ceil(len(text.encode()) / _BYTES_A_TOKEN)


def _with_tags(message: dict[str, Any]) -> str:
    """The reply as the model wrote it, before the server took reasoning and calls out of the text."""
    content = message.get("content") or ""
    text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
    if reasoning := message.get("reasoning_content") or message.get("reasoning"):
        text = f"<think>\n{reasoning}\n</think>\n\n{text}"
    for call in message.get("tool_calls") or ():
        name, arguments = call["function"]["name"], call["function"].get("arguments") or "{}"
        written = arguments if isinstance(arguments, str) else json.dumps(arguments)
        text += f'\n<tool_call>{{"name": {json.dumps(name)}, "arguments": {written}}}</tool_call>'
    return text
