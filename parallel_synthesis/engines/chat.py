"""Messages as token ids.

Only the first prompt goes through the model's chat template. Later turns are appended to the
tokens that were really used: templates rewrite history (Qwen3 drops earlier reasoning), which
would spoil every cache.
"""

from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError

from parallel_synthesis.engines.control_tokens import ControlTokens
from parallel_synthesis.errors import UserError
from parallel_synthesis.records import Message

_REPLY, _USER = "@@reply@@", "@@user@@"
# SmolLM3's template otherwise writes today's date, and leaves the system turn open.
_OWN_SYSTEM_TURN = "/system_override"


class ChatFormat:
    def __init__(self, tokenizer: Any, *, thinking: bool = True) -> None:
        if not tokenizer.chat_template:
            raise UserError(f"{tokenizer.name_or_path} has no chat template. Use an instruction-tuned model.")
        self.tokenizer = tokenizer
        self.control_tokens = ControlTokens(tokenizer.get_added_vocab())
        self._thinking = thinking
        turns = [("system", "s"), ("user", "u"), ("assistant", _REPLY), ("user", _USER)]
        probe = self.render([Message(role=role, content=content) for role, content in turns])
        self._before_user, _, self._after_user = probe.partition(_REPLY)[2].partition(_USER)

    def render(self, messages: Sequence[Message], *, open_reply: bool = True) -> str:
        turns = [message.model_dump() for message in messages]
        if turns[0]["role"] == "system" and _OWN_SYSTEM_TURN in self.tokenizer.chat_template:
            turns[0]["content"] += _OWN_SYSTEM_TURN
        try:
            return self.tokenizer.apply_chat_template(
                turns, tokenize=False, add_generation_prompt=open_reply, enable_thinking=self._thinking
            )
        except TemplateError as error:
            raise UserError(f"The model's chat template refuses the conversation: {error}") from error

    def first_prompt(self, messages: Sequence[Message]) -> list[int]:
        return self.encode(self.render(messages))

    def system_tokens(self, messages: Sequence[Message]) -> int:
        """The length of the system turn that the messages begin with, if they do."""
        return len(self.encode(self.render(messages[:1], open_reply=False))) if messages[0].role == "system" else 0

    def next_turn(self, text: str) -> list[int]:
        """What follows a reply: its stop token, a user turn, and the opening of the next reply."""
        return self.encode(self._before_user + text + self._after_user)

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def decode(self, token_ids: Sequence[int]) -> str:
        return self.tokenizer.decode(token_ids, skip_special_tokens=False)

    @property
    def end_of_turn(self) -> int | None:
        """The token that closes a reply, if the template uses a special one."""
        first = self.encode(self._before_user.lstrip())[:1]
        return first[0] if first and first[0] in self.tokenizer.added_tokens_decoder else None
