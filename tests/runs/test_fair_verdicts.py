"""One rule for a row that met an error, an outage or a failed scorer."""

import pytest

from parallel_synthesis.analysis.compare import compare
from parallel_synthesis.analysis.curve import worker_curve
from parallel_synthesis.analysis.run_lines import lines_of
from parallel_synthesis.runs.store.folder import RunFolder
from parallel_synthesis.runs.summary import summary_of
from parallel_synthesis.transcript.records import Verdict
from tests.support.run_folders import make_row, write_run


def hit_by(mishap, task_id, answer="8"):
    row = make_row(task_id, answer, observations=["Error"])
    if mishap == "error":
        row.status, row.error = "error", "HTTP 403"
    elif mishap == "outage":
        row.agents[0].tool_calls[0].service_failures = 1
    elif mishap == "lost worker":
        row.agents[0].error = "HTTP 500"
    else:
        row.correct, row.verdicts = (
            None,
            [Verdict(scorer="judge", gold="7", gold_key=row.gold_key, error="No verdict.")],
        )
    return row


def folder(path, right, wrong, hit=()):
    answers = ["7"] * right + ["8"] * wrong
    return RunFolder(write_run(path, [*(make_row(f"t{n}", said) for n, said in enumerate(answers)), *hit]))


@pytest.mark.parametrize("mishap", ["error", "outage", "lost worker", "scorer"])
def test_such_rows_are_left_out_everywhere_and_said(tmp_path, mishap):
    calm = folder(tmp_path / "calm", 20, 0)
    hit = folder(tmp_path / "hit", 10, 0, [hit_by(mishap, f"t{n}", "8" if n > 10 else "7") for n in range(10, 20)])
    summary, line, comparison = summary_of(hit), lines_of([hit])[0], compare(calm, hit)
    assert (summary.accuracy, summary.scored, summary.left_out, summary.accuracy_bounds) == (1, 10, 10, (0.5, 1))
    assert (line.accuracy, line.left_out, worker_curve(hit)[0].left_out) == (1, 10, 10)
    assert (comparison.paired, comparison.left_out, comparison.within_noise) == (10, 10, True)
    assert all("50.0% to 100.0%" in " ".join(each.warnings) for each in (summary, line, comparison))


@pytest.mark.parametrize(("lost", "verdict"), [(1, "B is more accurate"), (6, "not settled")])
def test_a_difference_counts_only_if_they_could_not_undo_it(tmp_path, lost, verdict):
    weak = folder(tmp_path / "a", 0, 10, [make_row(f"x{n}") for n in range(lost)])
    strong = folder(tmp_path / "b", 10, 0, [hit_by("error", f"x{n}") for n in range(lost)])
    assert verdict in compare(weak, strong).verdict
