"""One conversation with a server: ask, run the tools, return their results, until a reply has no calls."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import TYPE_CHECKING

from parallel_synthesis.callcheck.canary.conversations import Conversation
from parallel_synthesis.callcheck.canary.functions import Function
from parallel_synthesis.callcheck.canary.log import LogLine
from parallel_synthesis.callcheck.canary.modes import DIALOGUES, Dialogue, Json
from parallel_synthesis.callcheck.canary.settings import GenerateSettings
from parallel_synthesis.errors import GenerationError
from parallel_synthesis.system.terminal import say
from parallel_synthesis.transcript.messages import Call, as_json

if TYPE_CHECKING:
    from parallel_synthesis.engines.server import ServerEngine


@dataclass
class Talk:
    server: ServerEngine
    settings: GenerateSettings
    functions: Mapping[str, Function]
    """The ones that this conversation offers."""

    def __post_init__(self) -> None:
        self._dialogue: Dialogue = DIALOGUES[self.settings.mode]([f.schema for f in self.functions.values()])
        # In every mode the log's history has calls and results as such, so that any two logs compare.
        self._messages: list[Json] = []
        self._call_numbers = count(1)

    async def turns(self, sample_id: int, conversation: Conversation) -> AsyncIterator[LogLine]:
        """A turn that fails is the last, since later ones would have another history than in other logs."""
        for turn_id, text in enumerate(conversation.messages, 1):
            line = LogLine(sample_id=sample_id, turn_id=turn_id, user_message=text, tool_calls=[], tool_outputs=[])
            line.model, line.mode, line.available_tools = self.settings.model, self.settings.mode, self._dialogue.tools
            for history in (self._messages, self._dialogue.history):
                history.append({"role": "user", "content": text})
            try:
                await self._finish_turn(line)
            except GenerationError as error:
                line.error = str(error)
            line.messages = list(self._messages)
            yield line
            if line.error:
                return

    async def _finish_turn(self, line: LogLine) -> None:
        for rounds_done in count():
            text, calls = await self._ask()
            calls = [call if call.id else replace(call, id=f"call_{next(self._call_numbers)}") for call in calls]
            reply = {"role": "assistant", "content": text, "tool_calls": list(map(self._dialogue.logged, calls))}
            self._messages.append({key: value for key, value in reply.items() if value})
            line.tool_calls = [*(line.tool_calls or ()), *(call.flat() for call in calls)]
            if calls and rounds_done == self.settings.max_tool_rounds:
                raise GenerationError(f"Still calling tools after {rounds_done} rounds (--max_tool_rounds).")
            results = [(call, await self._run(call)) for call in calls]
            self._dialogue.add(text, results)
            self._messages += [{"role": "tool", "content": output, "tool_call_id": c.id} for c, output in results]
            line.tool_outputs = [*(line.tool_outputs or ()), *({"call_id": c.id, "output": out} for c, out in results)]
            if not calls:
                line.assistant_message = text
                return

    async def _run(self, call: Call) -> str:
        function = self.functions.get(str(call.name))
        return self.server.client.without_key(
            await function.run(call) if function else as_json(f"Unknown function {call.name}")
        )

    async def _ask(self) -> tuple[str | None, list[Call]]:
        settings, dialogue = self.settings, self._dialogue
        options = {"temperature": settings.temperature, dialogue.limit_key: settings.max_new_tokens}
        body = {"model": settings.model} | dialogue.body() | {k: v for k, v in options.items() if v is not None}
        self._debug(f"POST {dialogue.path}", body)
        response = await self.server.post(dialogue.path, body)
        self._debug("Reply", response)
        try:
            text, calls = dialogue.read(response)
            return None if text is None else text.encode("utf-8", "replace").decode(), calls
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise GenerationError(
                f"The reply is not in the API's form: {self.server.client.hide_key(response)}"
            ) from error

    def _debug(self, label: str, value: object) -> None:
        if self.settings.debug:
            say(self.server.client.without_key(f"{label} {as_json(value)}"), "dim")
