"""What agents have used."""

import math
from collections.abc import Iterable

from parallel_synthesis.transcript.records import AgentRecord, ToolCallRecord, TurnRecord, Usage

_SEARCH_SERVICES = ("serper", "ddgs")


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
