"""How well a local engine's KV caches served: in a row, in a run so far, or in a whole run."""

from collections.abc import Iterable

from pydantic import BaseModel, computed_field

from parallel_synthesis.transcript.records import AgentRecord, TurnRecord


class Joined(BaseModel, frozen=True):
    """What synthesizers took from their workers' caches."""

    rows: int = 0
    tokens: int = 0
    recomputed_tokens: int = 0
    """A part of `tokens`."""

    @classmethod
    def of(cls, synthesizer: AgentRecord | None) -> "Joined":
        if not (synthesizer and synthesizer.memory_tokens):
            return cls()
        # A row of format 1 has only the total.
        tokens = sum(each.cached_tokens for each in synthesizer.given) or synthesizer.memory_tokens
        return cls(rows=1, tokens=tokens, recomputed_tokens=sum(each.recomputed_tokens for each in synthesizer.given))

    def __add__(self, other: "Joined") -> "Joined":
        return Joined(**{name: count + getattr(other, name) for name, count in self})


class CacheUse(BaseModel, frozen=True):
    replies: int = 0
    """Those that the figures are of: a server tells none of this."""
    prompt_tokens: int = 0
    prefilled_tokens: int = 0
    prefilled_twice: int = 0
    mean_pool_use: float = 0.0
    peak_pool_use: float = 0.0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def cached_share(self) -> float:
        return max(1 - self.prefilled_tokens / self.prompt_tokens, 0) if self.prompt_tokens else 0.0

    @classmethod
    def of_turn(cls, turn: TurnRecord) -> "CacheUse":
        if turn.pool_use is None:
            return cls()
        return cls(
            replies=1,
            prompt_tokens=turn.prompt_tokens,
            prefilled_tokens=turn.prefilled_tokens or 0,
            prefilled_twice=turn.recomputed_tokens or 0,
            mean_pool_use=turn.pool_use,
            peak_pool_use=turn.pool_use,
        )

    @classmethod
    def of_agents(cls, agents: Iterable[AgentRecord]) -> "CacheUse":
        total = cls()
        for agent in agents:
            turns = sum(map(cls.of_turn, agent.turns), cls())
            if turns.replies:  # the agent's own count has the anchor too
                total += turns.model_copy(update={"prefilled_tokens": agent.prefilled_tokens or 0})
        return total

    def __add__(self, other: "CacheUse") -> "CacheUse":
        replies = self.replies + other.replies
        return CacheUse(
            replies=replies,
            prompt_tokens=self.prompt_tokens + other.prompt_tokens,
            prefilled_tokens=self.prefilled_tokens + other.prefilled_tokens,
            prefilled_twice=self.prefilled_twice + other.prefilled_twice,
            mean_pool_use=(self.mean_pool_use * self.replies + other.mean_pool_use * other.replies) / max(replies, 1),
            peak_pool_use=max(self.peak_pool_use, other.peak_pool_use),
        )

    def describe_pool(self) -> str:
        return f"{self.mean_pool_use:.0%} in use on average, {self.peak_pool_use:.0%} at most"

    def describe_prefill(self) -> str:
        twice = f"{self.prefilled_twice:,} of them twice"
        return f"{self.cached_share:.0%} of prompt tokens found cached; {self.prefilled_tokens:,} prefilled, {twice}"
