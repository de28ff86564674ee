"""Makes room in an agent's context by evicting old results."""

from dataclasses import dataclass, field

from parallel_synthesis.context import results_behind
from parallel_synthesis.engines.protocol import Conversation
from parallel_synthesis.team.agent.budget import ContextBudget
from parallel_synthesis.transcript.messages import IMAGE_TOKENS, Call
from parallel_synthesis.transcript.records import AgentRecord, Eviction

EVICTED = "[Set aside to make room. Repeating the call runs it again, and costs no step.]"


@dataclass
class Evictor:
    conversation: Conversation
    record: AgentRecord
    budget: ContextBudget
    _untold: list[Eviction] = field(default_factory=list)
    """Already out of the conversation, but not yet in the record."""

    def make_room(self, needed: int, *, keep_newest: bool = False) -> None:
        """If `needed` tokens do not fit, the oldest results go until the rest fill half of the room for results.

        All that follows a changed token must be prefilled again, so this is done seldom and in one large step.
        """
        if needed <= (free := self.budget.free_tokens):
            return
        sizes = self._sizes()
        kept, half = sum(sizes.values()) + needed, (sum(sizes.values()) + free) // 2
        for turn in list(sizes)[: -1 if keep_newest else None]:
            if kept <= half and needed <= self.budget.free_tokens:
                break
            self._evict(turn)
            kept -= sizes[turn]

    def evict_all(self) -> bool:
        """Returns False if there were none."""
        turns = list(self._sizes())
        for turn in turns:
            self._evict(turn)
        return bool(turns)

    @property
    def has_news(self) -> bool:
        return bool(self._untold)

    def take_news(self) -> list[Eviction]:
        untold, self._untold = self._untold, []
        return untold

    def has_evicted(self, call: Call) -> bool:
        """Whether the same call has succeeded before, and the model can no longer see its result."""
        earlier = [each for each in self.record.tool_calls if each.turn < len(self.record.turns) - 1]
        latest = next((each for each in reversed(earlier) if each.answers(call)), None)
        return bool(latest and latest.ok and any(entry.behind_turn == latest.turn for entry in self.record.set_aside))

    def _sizes(self) -> dict[int, int]:
        """The tokens of the results that are worth evicting, by the turn that called for them, oldest first."""
        count, messages = self.conversation.count, self.conversation.messages
        turns = {call.turn for call in self.record.tool_calls} - {len(self.record.turns) - 1}
        turns -= {entry.behind_turn for entry in (*self.record.set_aside, *self._untold)}
        sizes = {}
        for turn in sorted(turns):
            results = messages[results_behind(messages, turn)]
            size = sum(count(message.content) + IMAGE_TOKENS * len(message.images) for message in results)
            if size > 2 * len(results) * count(EVICTED):
                sizes[turn] = size
        return sizes

    def _evict(self, turn: int) -> None:
        room = self.conversation.room()
        token_ids = self.conversation.replace_results(turn, EVICTED)
        self._untold.append(
            Eviction(
                behind_turn=turn,
                from_turn=len(self.record.turns),
                text=EVICTED,
                token_ids=token_ids,
                freed_tokens=self.conversation.room() - room,
            )
        )
