"""What agents have used."""

import math
from collections.abc import Iterable, Iterator

from parallel_synthesis.transcript.events import Ended, Event, Replied, Returned
from parallel_synthesis.transcript.messages import as_json
from parallel_synthesis.transcript.records import AgentRecord, ToolCallRecord, TurnRecord
from parallel_synthesis.transcript.usage import Charge, Purpose, Usage

_SEARCH_SERVICES = ("serper", "ddgs")
_STORED_SEARCHES = ("cache", "recorded")
_SHORT_PROMPT_TOKENS = 32_000  # no model's price rises below this


def charges_of(agents: Iterable[AgentRecord]) -> Iterator[Charge]:
    """What was paid: searches that a cache answered are not among them."""
    for agent in agents:
        purpose: Purpose = "workers" if agent.precedes_synthesis else "answer"
        reused = 0 if agent.prefilled_tokens is None else agent.input_tokens - agent.prefilled_tokens
        cached = sum(turn.cached_tokens or 0 for turn in agent.turns) or reused
        written = sum(turn.cache_write_tokens for turn in agent.turns)
        usage = _usage(agent.input_tokens, cached, written, agent.output_tokens) + (agent.discarded or Usage())
        for turn in agent.turns:
            usage += turn.discarded or Usage()
            if turn.prompt_tokens > _SHORT_PROMPT_TOKENS and turn.prefilled_tokens is None:
                yield Charge(purpose, own := _usage_of_turn(turn, turn.output_tokens), agent.model, turn.prompt_tokens)
                usage -= own
        yield Charge(purpose, usage + Usage(searches=sum(map(_paid_searches, agent.tool_calls))), agent.model)
        yield from (charge for call in agent.tool_calls for charge in call.charges)


def charges_in(event: Event) -> list[Charge]:
    if isinstance(event, Replied):
        usage = _usage_of_turn(event.turn, event.generated_tokens)
        return [Charge("answer", usage, event.model, event.turn.prompt_tokens)]
    if isinstance(event, Returned):
        return [Charge("answer", Usage(searches=_paid_searches(event.record))), *event.record.charges]
    if isinstance(event, Ended) and event.discarded:
        return [Charge("answer", event.discarded, event.model)]
    return []


def searches_alone(agents: Iterable[AgentRecord]) -> int:
    """Those that the agents would have paid for with a tool cache to themselves, whoever has filled this one."""
    asked, count = set[str](), 0
    for call in (call for agent in agents for call in agent.tool_calls if call.name == "search" and call.ok):
        given = call.arguments.get("query") or call.arguments.get("input")
        options = [call.arguments.get(name) or usual for name, usual in (("page", 1), ("after", ""), ("before", ""))]
        queries = {as_json([str(each).split(), options]) for each in (given if isinstance(given, list) else [given])}
        answered = sum(backend in (*_SEARCH_SERVICES, *_STORED_SEARCHES) for backend in call.backends)
        count, asked = count + min(len(queries - asked), answered), asked | queries
    return count


def _paid_searches(call: ToolCallRecord) -> int:
    return sum(backend in _SEARCH_SERVICES for backend in call.backends) if call.name == "search" else 0


def _usage_of_turn(turn: TurnRecord, output_tokens: int) -> Usage:
    reused = 0 if turn.prefilled_tokens is None else turn.prompt_tokens - turn.prefilled_tokens
    usage = _usage(turn.prompt_tokens, turn.cached_tokens or reused, turn.cache_write_tokens, output_tokens)
    return usage + (turn.discarded or Usage())


def _usage(prompt: int, cached: int, written: int, output: int) -> Usage:
    cached = min(max(cached, 0), prompt)
    return Usage(
        input_tokens=prompt,
        cached_tokens=cached,
        cache_write_tokens=min(written, prompt - cached),
        output_tokens=output,
    )


def show_cost(amount: float) -> str:
    """With three digits that count, however small it is."""
    decimals = 2 - math.floor(math.log10(amount)) if 0 < amount < 1 else 2
    return f"{amount:,.{decimals}f}"
