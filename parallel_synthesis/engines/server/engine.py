"""What all conversations with one server share: the connection, and what has been learnt about the server."""

from __future__ import annotations

import logging
from collections.abc import Collection, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from parallel_synthesis.chat import tags
from parallel_synthesis.chat.control_tokens import ControlTokens
from parallel_synthesis.chat.reader import READER, Reading
from parallel_synthesis.engines.clock import Clock
from parallel_synthesis.engines.protocol import ChooseSpan, Memory, OnOutage, Sampling
from parallel_synthesis.engines.server import model_facts
from parallel_synthesis.engines.server.client import Client
from parallel_synthesis.engines.server.completions import Completion
from parallel_synthesis.engines.server.conversation import ServerConversation
from parallel_synthesis.engines.server.failures import Refusal
from parallel_synthesis.engines.server.fields import PREFILL_FIELDS, Json, RequestFields
from parallel_synthesis.errors import GenerationError, ToolsRefused, UserError
from parallel_synthesis.spec.engine import OUTAGE_TIMEOUT, SERVER_CONTEXT, EngineSettings
from parallel_synthesis.spec.inputs import SentFields
from parallel_synthesis.transcript.messages import Message, ToolSchema

if TYPE_CHECKING:
    from parallel_synthesis.kv.lora import Lora

log = logging.getLogger(__name__)


class ServerEngine:
    def __init__(
        self,
        settings: EngineSettings,
        user_set: Collection[str] = (),
        *,
        key_variable: str = "OPENAI_API_KEY",
        url_flag: str = "--base_url",
    ) -> None:
        """`user_set` names the sampling settings that the user chose. The server may not talk us out of those."""
        self.client = Client(
            settings.base_url or "",
            settings.outage_timeout or OUTAGE_TIMEOUT,
            self._smallest_request,
            key_variable,
            url_flag,
        )
        self.context_length = settings.max_model_len or SERVER_CONTEXT
        self._settings = settings
        own = {"max_tokens" if name == "max_new_tokens" else name for name in user_set}
        self._fields = RequestFields({*own, "reasoning_effort", "chat_template_kwargs"}, settings.extra_fields)
        self._is_self_hosted = False
        self._template_opens_thoughts: bool | None = None

    async def ask_about_model(self) -> None:
        """Take the context length from the server's list of models, where it is given."""
        entry = model_facts.entry_of(self._settings.model_name, await self.client.list_models())
        self._is_self_hosted = model_facts.is_self_hosted(entry)
        longest, wanted = model_facts.context_length_in(entry), self._settings.max_model_len
        if longest and wanted and wanted > longest:
            log.warning("The server's context is %d tokens, so that holds in place of %d.", longest, wanted)
        self.context_length = min(filter(None, (wanted, longest)), default=SERVER_CONTEXT)

    def admit(self, clock: Clock) -> AbstractAsyncContextManager[ServerEngine]:
        """The server's memory is its own affair."""
        return nullcontext(self)

    @property
    def takes_tools(self) -> bool:
        return self._fields.allows("tools")

    @property
    def takes_assistant_prefill(self) -> bool:
        return self._is_self_hosted and all(map(self._fields.allows, PREFILL_FIELDS))

    @property
    def sent(self) -> SentFields:
        return self._fields.sent

    @cached_property
    def _control_tokens(self) -> ControlTokens:
        return model_facts.control_tokens_of(self._settings.model_name)

    def plain(self, text: str, keep: Collection[str] = ()) -> str:
        return self._control_tokens.defuse(text, keep)

    def start(
        self,
        messages: Sequence[Message],
        *,
        capture: ChooseSpan | bool = False,
        memory: Memory | None = None,
        lora: Lora | None = None,
        urgent: bool = False,
    ) -> ServerConversation:
        if capture or memory or lora:
            raise UserError("A server gives no access to its KV cache or its adapters.")
        return ServerConversation(self, list(messages))

    async def close(self) -> None:
        await self.client.close()

    async def post(self, path: str, body: Json) -> Any:
        """A request that goes out exactly as it is."""
        try:
            return await self.client.post(path, body)
        except Refusal as refusal:
            raise self.client.error_for(refusal) from None

    async def chat(
        self,
        messages: Sequence[Json],
        sampling: Sampling,
        tools: Sequence[Json] = (),
        *,
        last: bool = False,
        reply_start: str = "",
        on_outage: OnOutage | None = None,
    ) -> Any:
        """The server's response, after as many tries as it takes to learn which fields it refuses."""
        while True:
            if tools and not self.takes_tools:
                raise ToolsRefused(self._fields.tools_refusal)
            changes_known = self._fields.num_changes
            body = self._fields.fit(self._body(messages, sampling, tools, last, reply_start))
            try:
                response = await self.client.post("/chat/completions", body, on_outage)
            except Refusal as refusal:
                # Requests that went out together are all refused for the same field, and only the first may learn.
                is_outdated = changes_known != self._fields.num_changes
                if not is_outdated and not self._fields.learn(refusal, body, self.client.quote(refusal)):
                    raise self.client.error_for(refusal) from None
            else:
                self._fields.accept(body)
                return response

    async def complete(
        self,
        messages: Sequence[Json],
        sampling: Sampling,
        tools: Sequence[Json],
        *,
        last: bool,
        reply_start: str,
        on_outage: OnOutage | None,
    ) -> Completion:
        response = await self.chat(messages, sampling, tools, last=last, reply_start=reply_start, on_outage=on_outage)
        try:
            completion = Completion.of(response)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            said = self.client.hide_key(response)
            raise GenerationError(f"The server's reply is no chat completion: {said}") from error
        if completion.finish_reason == "content_filter":
            raise GenerationError("The server's content filter withheld the reply.")
        if reply_start and self.takes_assistant_prefill and not completion.calls:
            # A reasoning parser takes words that follow no closing tag for reasoning.
            content = reply_start + (completion.content or completion.reasoning)
            return replace(completion, content=content, reasoning="", echo={}, is_prefilled=True)
        return completion

    def read(self, completion: Completion, schemas: Sequence[ToolSchema]) -> tuple[str, Reading]:
        """Whole replies show whether the template opens thoughts. Until one has, a cut reply may be all thought."""
        content = completion.content
        if completion.is_prefilled:
            return completion.read(schemas, opened="")
        if READER.closes_unopened_thought(content):
            self._template_opens_thoughts = True
        elif self._template_opens_thoughts is None and (completion.reasoning or not completion.is_cut):
            self._template_opens_thoughts = False
        opens = self._template_opens_thoughts
        if opens is None:
            opens = not READER.begins_with_markup(content)
        is_all_thought = opens and completion.is_cut and tags.THOUGHT.closing not in content
        return completion.read(schemas, opened=tags.THOUGHT.opening if is_all_thought else "")

    def _smallest_request(self) -> Json:
        turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Say yes."}]
        return self._fields.fit(self._body(turns, Sampling(16), (), last=False, reply_start=""))

    def _body(
        self, messages: Sequence[Json], sampling: Sampling, tools: Sequence[Json], last: bool, reply_start: str
    ) -> Json:
        settings = self._settings
        body: Json = {
            "model": settings.model_name,
            "messages": messages,
            "max_tokens": sampling.max_new_tokens,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "seed": sampling.seed,
            "tools": tools or None,
            "tool_choice": "none" if tools and last else None,
            "reasoning_effort": settings.reasoning_effort,
            "chat_template_kwargs": {"enable_thinking": False} if settings.disable_thinking else None,
            "ignore_eos": sampling.ignore_eos or None,
        }
        if reply_start and self.takes_assistant_prefill:
            body |= PREFILL_FIELDS | {"messages": [*messages, {"role": "assistant", "content": reply_start}]}
        return body
