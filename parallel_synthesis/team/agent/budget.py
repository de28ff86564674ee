"""Keeps an agent within its context: how long a reply may be, and how much of the tools' results it is shown."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from parallel_synthesis.context.fitting import fit
from parallel_synthesis.engines.protocol import Conversation
from parallel_synthesis.spec.team import AgentSettings
from parallel_synthesis.team.prompts import Prompts
from parallel_synthesis.transcript.messages import IMAGE_TOKENS, Result

_LAST_TURN_TOKENS = 192  # always held back: the request for an answer, and a short answer
_LEAST_REPLY_TOKENS = 64
_LEAST_RESULT_TOKENS = 128
LEAST_ROOM_FOR_RESULTS = 2 * _LEAST_RESULT_TOKENS
_NOTICE_TOKENS = 128  # beside the question that a notice may repeat
_TAG_TOKENS = 24  # the tags around a result, or around a turn
_LONGEST_REMINDER_CHARS = 2000
_NO_ROOM_FOR_IMAGE = "Error: the picture does not fit the context."

Wording = Callable[[str], str]
"""Words a notice around the question, or around an empty text."""


def reply_reserve(settings: AgentSettings, context_length: int) -> int:
    """Room that must stay free behind a prompt."""
    return min(settings.max_new_tokens, context_length // 8) + _LAST_TURN_TOKENS


@dataclass(frozen=True)
class ContextBudget:
    conversation: Conversation
    prompts: Prompts
    question: str
    """For notices to repeat, since a long result can make a small model lose the thread."""
    reserve: int

    @property
    def free_tokens(self) -> int:
        return self.conversation.room() - self.reserve - _TAG_TOKENS

    @property
    def has_room_for_results(self) -> bool:
        return self.free_tokens >= LEAST_ROOM_FOR_RESULTS

    @property
    def has_room_for_two_replies(self) -> bool:
        return self.conversation.room() - _LAST_TURN_TOKENS >= _LEAST_REPLY_TOKENS

    def longest_reply(self, *, is_last: bool) -> int:
        return self.conversation.room() - (0 if is_last else _LAST_TURN_TOKENS)

    def last_request(self, wording: Wording) -> str | None:
        """None if even that does not fit."""
        room = self.conversation.room() - 2 * _TAG_TOKENS
        notice = self._with_question(wording, room - _LEAST_REPLY_TOKENS)
        return notice if self.conversation.count(notice) < room else None

    def needed_for(self, results: Sequence[Result]) -> int:
        """The room in which the results stay whole."""
        count = self.conversation.count
        notice = _NOTICE_TOKENS + count(self.question[:_LONGEST_REMINDER_CHARS])
        return max(
            notice + sum(count(result.text) + _beside_text(result) for result in results), LEAST_ROOM_FOR_RESULTS
        )

    def fitted(self, results: Sequence[Result], budget: int, wording: Wording) -> list[Result]:
        """The results cut to `budget` tokens, with the notice at the end of the last."""
        count = self.conversation.count
        if len(results) > 1 and budget < len(results) * _LEAST_RESULT_TOKENS:
            images = tuple(image for result in results for image in result.images)
            results = [
                Result("\n\n".join(each.text for each in results), images=images)
            ]  # no room for tags around each
        notice = self._with_question(wording, budget // 2)
        room = budget - sum(map(_beside_text, results)) - count(notice)
        if room < 0 and any(result.images for result in results):
            results = [Result(_NO_ROOM_FOR_IMAGE, each.call_id, each.name) if each.images else each for each in results]
            return self.fitted(results, budget, wording)
        texts = fit([result.text for result in results], room, count, partial(self.prompts.notice, "cut"))
        # Inside the result: Qwen3's template erases earlier reasoning at a user turn, and Mistral refuses one here.
        texts[-1] = "\n\n".join(filter(None, [texts[-1], notice]))
        return [replace(result, text=text) for result, text in zip(results, texts, strict=True)]

    def _with_question(self, wording: Wording, budget: int) -> str:
        notice = wording(self.question if len(self.question) <= _LONGEST_REMINDER_CHARS else "")
        return notice if self.conversation.count(notice) <= budget else wording("")


def _beside_text(result: Result) -> int:
    return _TAG_TOKENS + IMAGE_TOKENS * len(result.images)
