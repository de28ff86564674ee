"""The user's prices, and what agents have used. There is no built-in price list."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Annotated, Any, Self

from parallel_synthesis.errors import UserError
from parallel_synthesis.records import AgentRecord, ToolCallRecord, TurnRecord, Usage
from parallel_synthesis.setting_kinds import FREE_TO_CHANGE

_SEARCH_SERVICES = ("serper", "ddgs")


@dataclass(frozen=True)
class Prices:
    """In any one currency. A run keeps them."""

    price_input: Annotated[float | None, FREE_TO_CHANGE] = None
    """For a million input tokens."""
    price_cached: Annotated[float | None, FREE_TO_CHANGE] = None
    """For a million input tokens that come from a cache; by default as for other input."""
    price_output: Annotated[float | None, FREE_TO_CHANGE] = None
    """For a million output tokens, reasoning included."""
    price_search: Annotated[float | None, FREE_TO_CHANGE] = None
    """For a thousand web searches."""

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
                raise UserError(f"--{name} must be a number, 0 or more.")

    @property
    def are_known(self) -> bool:
        return self.price_input is not None or self.price_search is not None

    def following(self, *earlier: Mapping[str, Any]) -> Self:
        """With the first earlier run's price where no flag gives one."""
        prices = {}
        for name in (field.name for field in fields(Prices)):
            known = (getattr(self, name), *(args.get(name) for args in earlier))
            prices[name] = next((price for price in known if price is not None), None)
        tokens = prices["price_input"], prices["price_output"]
        if None in tokens and (*tokens, prices["price_cached"]) != (None, None, None):
            raise UserError("Give both --price_input and --price_output, or the cost would be too low.")
        return replace(self, **prices)

    def of(self, usage: Usage) -> float:
        usual = self.price_input or 0
        cached = usual if self.price_cached is None else self.price_cached
        tokens = usual * (usage.input_tokens - usage.cached_tokens) + cached * usage.cached_tokens
        tokens += (self.price_output or 0) * usage.output_tokens
        return tokens / 1e6 + (self.price_search or 0) * usage.searches / 1e3


@dataclass(frozen=True)
class CostSettings(Prices):
    """What a run costs, in any one currency. A run keeps its prices."""

    budget: Annotated[float | None, FREE_TO_CHANGE] = None
    """Stop once the run has spent more than this, in all its sittings. A higher budget resumes it."""

    def following(self, *earlier: Mapping[str, Any]) -> Self:
        settings = super().following(*earlier)
        if self.budget is not None and not settings.are_known:
            raise UserError("--budget needs prices: --price_input and --price_output, or --price_search.")
        return settings


def usage_of_turn(turn: TurnRecord) -> Usage:
    reused = 0 if turn.prefilled_tokens is None else turn.prompt_tokens - turn.prefilled_tokens
    cached = min(max(turn.cached_tokens or reused, 0), turn.prompt_tokens)
    return Usage(input_tokens=turn.prompt_tokens, cached_tokens=cached, output_tokens=turn.output_tokens)


def searches_in(call: ToolCallRecord) -> int:
    """Queries that a service answered. Those from a cache, a recording or local documents are free."""
    return sum(backend in _SEARCH_SERVICES for backend in call.backends) if call.name == "search" else 0


def usage_of(agents: Iterable[AgentRecord]) -> Usage:
    usage = Usage()
    for agent in agents:
        reused = 0 if agent.prefilled_tokens is None else agent.input_tokens - agent.prefilled_tokens
        cached = sum(turn.cached_tokens or 0 for turn in agent.turns) or reused
        usage += Usage(
            input_tokens=agent.input_tokens,
            cached_tokens=min(max(cached, 0), agent.input_tokens),
            output_tokens=agent.output_tokens,
            searches=sum(map(searches_in, agent.tool_calls)),
        )
    return usage


def show_cost(amount: float) -> str:
    """With three digits that count, however small it is."""
    decimals = 2 - math.floor(math.log10(amount)) if 0 < amount < 1 else 2
    return f"{amount:,.{decimals}f}"
