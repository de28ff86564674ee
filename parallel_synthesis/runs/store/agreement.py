"""What --stop_when_agreed would have done on a task whose workers all ran to their end."""

from collections import Counter
from dataclasses import dataclass

from parallel_synthesis.transcript.records import Row


@dataclass(frozen=True, slots=True)
class EarlyStop:
    correct: bool | None
    """The verdict on the answer that the workers agreed on."""
    tokens_saved: int
    """Input and output of the requests that began later. Those in flight count as paid for."""
    seconds_saved: float


def early_stops(row: Row) -> dict[int, EarlyStop]:
    """By the number of workers that must agree, for each number that they reached."""
    if row.stopped_when_agreed or row.status == "error":
        return {}
    stops, votes = {}, Counter[int]()
    for worker in sorted(row.workers, key=lambda worker: worker.ended_sec):
        if worker.answer_group is None or not worker.turns:
            continue
        votes[worker.answer_group] += 1
        if (needed := votes[worker.answer_group]) not in stops:
            later = [turn for agent in row.agents for turn in agent.turns if turn.started_sec >= worker.ended_sec]
            end = max(agent.ended_sec for agent in row.agents)
            tokens = sum(turn.prompt_tokens + turn.output_tokens for turn in later)
            stops[needed] = EarlyStop(worker.correct, tokens, end - worker.ended_sec)
    return stops
