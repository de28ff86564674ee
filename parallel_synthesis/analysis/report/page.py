"""Writing the report. Rows are read and written one at a time, so memory does not grow with transcripts."""

import base64
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from parallel_synthesis.analysis.compare import compare, pair_up
from parallel_synthesis.analysis.curve import worker_curve
from parallel_synthesis.analysis.report.charts import Charts, ShownRun
from parallel_synthesis.analysis.report.details import Details
from parallel_synthesis.analysis.report.faults import Faults
from parallel_synthesis.analysis.report.outcomes import EFFECTS, OUTCOMES, Entry, outcome_of
from parallel_synthesis.errors import UserError
from parallel_synthesis.runs.status import statuses_of, unfinished_logs
from parallel_synthesis.runs.store.cost import show_cost
from parallel_synthesis.runs.store.digest import Digest, by_task
from parallel_synthesis.runs.store.folder import REPORT_FILE, RunFolder, short_names
from parallel_synthesis.runs.summary import summary_of
from parallel_synthesis.spec.run import Values
from parallel_synthesis.system.files import write_whole
from parallel_synthesis.transcript.events import TaskStarted
from parallel_synthesis.transcript.records import Row, sample_id

_TEMPLATES = Path(__file__).parent / "templates"


def write_report(
    run: RunFolder, other: RunFolder | None = None, *, include_prompts: bool = False, prices: Values | None = None
) -> Path:
    names = short_names([run, other] if other else [run])
    summary = summary_of(run, prices)
    shown = [ShownRun("a", names[0], summary, run.digests)]
    warnings, comparison, curve = list(summary.warnings), None, []
    partners = _partners(run, other) if other else {}
    if other:
        shown.append(ShownRun("b", names[1], summary_of(other, prices), partners))
        try:
            comparison = compare(run, other)
            warnings = comparison.warnings
        except UserError as why_not:
            warnings.append(str(why_not))
    with suppress(UserError):  # many runs have no curve
        curve = worker_curve(run)
    flipped = {flip.task_id for flip in comparison.flipped} if comparison else set()
    faults, entries = Faults(), []
    for row in run.rows():
        digest = run.digests[row.sample_id]
        entries.append(entry := Entry.of(row, digest))
        entry.groups, entry.flipped = faults.add(row), row.task_id in flipped
        entry.cost = show_cost(summary.prices.of(digest.usage)) if summary.prices.are_known else None
        if other and entry.id in partners:
            entry.other_outcome = outcome_of(other.row(partners[entry.id].sample_id))
    unfinished = _unfinished(run)
    entries += [Entry.of(row, Digest.of(row)).model_copy(update={"outcome": "unfinished"}) for row in unfinished]

    def details() -> Iterator[tuple[str, dict]]:
        for number, entry in enumerate(entries):
            row = run.row(entry.id) if entry.id in run.digests else unfinished[number - len(run.digests)]
            yield f"a{number}", Details.of(row, include_prompts).model_dump(mode="json")
            if other and entry.id in partners:
                partner = other.row(partners[entry.id].sample_id)
                yield f"b{number}", Details.of(partner, include_prompts).model_dump(mode="json")

    charts = Charts(shown, entries)
    drawn = {
        name: getattr(charts, name)() for name in "accuracy ladder passes effects failures tools first_tokens".split()
    }
    groups = charts.groups | {group.key: f"{group.source}: {group.example}" for group in faults.groups}
    tasks = [entry.model_dump(mode="json") for entry in entries]
    script = (_TEMPLATES / "report.js").read_text(encoding="utf-8")
    templates = Environment(loader=FileSystemLoader(_TEMPLATES), autoescape=True, undefined=StrictUndefined)
    templates.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    page = templates.get_template("report.html").generate(
        **drawn,
        runs=shown,
        summary=summary,
        comparison=comparison,
        warnings=warnings,
        status=statuses_of(run.path)[0] if unfinished else None,
        curve=curve if len(curve) > 1 else [],
        faults=faults.groups,
        index={"tasks": tasks, "outcomes": OUTCOMES, "effects": EFFECTS, "groups": groups, "names": names},
        details=details(),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_whole(run.path / REPORT_FILE, (part.encode("utf-8", "replace") for part in page))
    return run.path / REPORT_FILE


def _partners(run: RunFolder, other: RunFolder) -> dict[str, Digest]:
    """For each sample, the other run's same repeat of the task, or else its first."""
    ids, theirs = pair_up(run, other), by_task(other.digests.values())
    return {
        key: other.digests.get(sample_id(ids[digest.task_id], digest.repeat), theirs[ids[digest.task_id]][0])
        for key, digest in run.digests.items()
        if digest.task_id in ids
    }


def _unfinished(run: RunFolder) -> list[Row]:
    """What the journal holds of the tasks that have no row yet."""
    return [
        Row(task_id=key, question=start.question, status="no_answer", agents=log.records, seconds=log.seconds)
        for key, log in unfinished_logs(run).items()
        if key not in run.digests and isinstance(start := log.events[0], TaskStarted)
    ]
