"""Writing the report. Rows are read and written one at a time, so memory does not grow with transcripts."""

import base64
import hashlib
from collections.abc import Iterator
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from parallel_synthesis.analysis.compare import compare, pair_up
from parallel_synthesis.analysis.summary import summary_of
from parallel_synthesis.errors import UserError
from parallel_synthesis.files import write_whole
from parallel_synthesis.report import charts
from parallel_synthesis.report.details import Details
from parallel_synthesis.report.outcomes import EFFECTS, OUTCOMES, Entry, outcome_of
from parallel_synthesis.store.folder import REPORT_FILE, RunFolder

_TEMPLATES = Path(__file__).parent / "templates"


def write_report(run: RunFolder, other: RunFolder | None = None, *, include_prompts: bool = False) -> Path:
    runs = {"a": run} | ({"b": other} if other else {})
    summaries = {tone: summary_of(folder) for tone, folder in runs.items()}
    partners = pair_up(run, other) if other else {}
    warnings = list(summaries["a"].warnings)
    try:
        comparison = compare(run, other) if other else None
    except UserError as why_not:
        comparison = None
        warnings.append(str(why_not))
    entries = [Entry.of(row, run.digests[row.task_id]) for row in run.rows()]
    for entry in entries:
        if other and entry.id in partners:
            entry.other_outcome = outcome_of(other.row(partners[entry.id]))

    def details() -> Iterator[tuple[str, dict]]:
        for number, row in enumerate(run.rows()):
            yield f"a{number}", Details.of(row, include_prompts).model_dump(mode="json")
            if other and row.task_id in partners:
                yield (
                    f"b{number}",
                    Details.of(other.row(partners[row.task_id]), include_prompts).model_dump(mode="json"),
                )

    script = (_TEMPLATES / "report.js").read_text(encoding="utf-8")
    templates = Environment(loader=FileSystemLoader(_TEMPLATES), autoescape=True, undefined=StrictUndefined)
    templates.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    page = templates.get_template("report.html").generate(
        runs=runs,
        summaries=summaries,
        summary=summaries["a"],
        comparison=comparison,
        warnings=list(dict.fromkeys(warnings + (comparison.warnings if comparison else []))),
        accuracy=charts.accuracy_bars(summaries),
        ladder=charts.ladder_bars(summaries),
        effects=charts.effect_bars(entries),
        failures=charts.failure_bars(entries),
        tools=charts.tool_bars(summaries),
        ttft=charts.ttft_histograms(
            {tone: [d.ttft_sec for d in folder.digests.values() if d.ttft_sec] for tone, folder in runs.items()}
        ),
        index={"tasks": [entry.model_dump(mode="json") for entry in entries], "outcomes": OUTCOMES, "effects": EFFECTS},
        details=details(),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_whole(run.path / REPORT_FILE, (part.encode("utf-8", "replace") for part in page))
    return run.path / REPORT_FILE
