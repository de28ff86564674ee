"""Rows and the journal's events. A resumed run has old ones beside new ones, so each is judged by its own fields."""

from collections.abc import Mapping
from typing import Any

from parallel_synthesis.gaia.scorer import are_same, is_right
from parallel_synthesis.migrations.paper_rows import from_paper, kind_of
from parallel_synthesis.transcript.records import Handover, Row, ScorerName, Verdict
from parallel_synthesis.transcript.usage import Charge
from parallel_synthesis.transcript.voting import record_vote


def current_row(fields: Any, args: Mapping[str, Any]) -> Row:
    is_papers = isinstance(fields, dict) and "status" not in fields
    agents = fields.get("agents") if isinstance(fields, dict) else None
    older = [each for each in agents if isinstance(each, dict) and "kind" not in each] if type(agents) is list else []
    for agent in older:
        agent["kind"] = kind_of(str(agent.get("role")))
    row = from_paper(fields, args) if is_papers else Row.model_validate(fields)
    if older and (synthesizer := row.synthesizer):
        finished = [worker.role for worker in row.workers if worker.has_finished]
        synthesizer.given = synthesizer.given or [Handover(role=role) for role in finished]
        synthesizer.parents = [handover.role for handover in synthesizer.given]
    if row.status != "error" and not row.degraded:
        row.degraded = [f"{worker.name} was lost: {worker.error}" for worker in row.workers if worker.error]
    if row.earlier_usage and not row.earlier_charges:
        row.earlier_charges = [Charge("answer", row.earlier_usage)]
    if not row.verdicts and row.vote is None:
        record_vote(row, are_same)
    if not row.verdicts and row.gold is not None:
        _add_verdicts(row, row.gold, "paper" if is_papers else "official")
    return row


def current_event(fields: Any) -> Any:
    if isinstance(fields, dict) and fields.get("type") == "agent_started" and "kind" not in fields:
        return fields | {"kind": kind_of(str(fields.get("role")))}
    return fields


def _add_verdicts(row: Row, gold: str, scorer: ScorerName) -> None:
    """`scorer` is the one that gave the row its `correct`. Rows with no verdicts are all under GAIA's rules."""

    def verdict(name: ScorerName, correct: bool | None) -> Verdict:
        return Verdict(scorer=name, correct=correct, gold=gold, gold_key=row.gold_key)

    official = [verdict("official", is_right(row.prediction, gold))] if scorer != "official" else []
    row.scorer, row.verdicts = scorer, [*official, verdict(scorer, row.correct)]
    for worker in row.workers:
        worker.correct = is_right(worker.final_answer, gold)
        worker.verdicts = [verdict("official", worker.correct)]
