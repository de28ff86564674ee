"""Scores a stored run again, by another scorer or against corrected gold answers. No agent runs."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, aclosing
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Literal

from pydantic import BaseModel
from tyro.conf import Positional

from parallel_synthesis.analysis.summary import Summary, summary_of
from parallel_synthesis.benchmarks.grader import Grader
from parallel_synthesis.benchmarks.registry import benchmark_named
from parallel_synthesis.benchmarks.scorers.settings import ScorerSettings
from parallel_synthesis.concurrency import for_each
from parallel_synthesis.errors import UserError
from parallel_synthesis.files import lock_folder, write_whole, writing
from parallel_synthesis.records import Row
from parallel_synthesis.runner.corrections import Corrections, from_gold_table, from_task_file
from parallel_synthesis.store.folder import REPORT_FILE, ROWS_FILE, RunFolder
from parallel_synthesis.store.run_args import without_credentials
from parallel_synthesis.store.writer import write_args, write_summary

_ROWS_AT_ONCE = 8


@dataclass(frozen=True)
class RescoreSettings:
    """Score a stored run again, without running an agent. Its earlier verdicts are kept."""

    run: Positional[Path]
    """A run folder."""
    scoring: ScorerSettings = field(default_factory=ScorerSettings)
    tasks: Path | None = None
    """A task file with corrected answers, in the benchmark's own columns. It may hold only some of the tasks."""
    gold: Path | None = None
    """Or a table of just task_id and answer."""
    output_dir: Path | None = None
    """Write a rescored copy there, and leave the run as it is."""
    python_sandbox: Literal["auto", "none"] = "auto"
    """For benchmarks that run code. none runs the model's code with your own rights."""
    json: bool = False
    """Print one JSON object instead."""

    def __post_init__(self) -> None:
        if self.tasks and self.gold:
            raise UserError("Give --tasks or --gold, not both.")


class Flip(BaseModel):
    task_id: str
    prediction: str
    gold_before: str | None
    gold: str | None
    correct_before: bool | None
    correct: bool


class Rescoring(BaseModel):
    folder: Path
    before: Summary
    after: Summary
    corrected_golds: int
    flipped: list[Flip]
    flipped_workers: int


async def rescore(settings: RescoreSettings) -> Rescoring:
    found = RunFolder(settings.run)
    _check(found, settings)  # before the lock, which would leave a file in a folder that is not ours
    source, target = found.path, settings.output_dir or found.path
    with ExitStack() as locks:
        if not settings.output_dir:
            locks.enter_context(lock_folder(source))
        run = RunFolder(source)
        before = summary_of(run)
        benchmark, scoring = benchmark_named(before.benchmark), settings.scoring.following(run.args)
        corrections = from_task_file(run, benchmark, settings.tasks) if settings.tasks else {}
        corrections |= from_gold_table(run, benchmark, settings.gold) if settings.gold else {}
        if not corrections and all(digest.gold is None for digest in run.digests.values()):
            raise UserError(f"{source} has no gold answers. Give them with --tasks or --gold.")
        # The agents' address only decides whether their key may go to the judge.
        agents_url = run.args.get("base_url") if scoring.judge_base_url else None
        async with aclosing(Grader(benchmark, scoring, settings.python_sandbox, agents_url)) as grader:
            await grader.check()
            if settings.output_dir:
                locks.enter_context(lock_folder(target))
            with writing(target), tempfile.TemporaryFile(dir=target) as drafts:
                write_whole(target / ROWS_FILE, await _graded_lines(run, grader, corrections, drafts))
        # A merge may replace an earlier merge unasked, and must not replace these verdicts so.
        args = {name: value for name, value in (run.args or run.labels).items() if name != "merged_shards"}
        args |= {"scorer": scoring.scorer, "judge_model": scoring.judge_model}
        write_args(target, args | {"judge_base_url": without_credentials(scoring.judge_base_url)})
        rescored = RunFolder(target)
        write_summary(target, after := summary_of(rescored))
        (target / REPORT_FILE).unlink(missing_ok=True)
    return _changes(run, rescored, before, after)


def _check(run: RunFolder, settings: RescoreSettings) -> None:
    if not run.digests:
        raise UserError(f"{run.path} has no rows yet.")
    if settings.output_dir and (settings.output_dir / ROWS_FILE).exists():
        raise UserError(f"--output_dir {settings.output_dir} already holds a run.")
    if "format_version" not in run.args and not settings.output_dir:
        raise UserError(f"{run.path} is in the paper's format, which is never written to. Pass --output_dir.")


async def _graded_lines(run: RunFolder, grader: Grader, corrections: Corrections, drafts: IO[bytes]) -> Iterator[bytes]:
    """In the run's order. They wait on disk, so that memory does not grow with the transcripts."""
    offsets: dict[str, int] = {}
    failures: list[str] = []
    successes = 0

    async def grade(task_id: str) -> None:
        nonlocal successes
        row = run.row(task_id)
        if task := corrections.get(row.task_id):
            row.gold, row.gold_aliases, row.tests = task.gold, list(task.gold_aliases), task.tests
        await grader.grade(row, again=True)
        failures.extend(filter(None, [row.scoring_error]))
        successes += bool(row.prediction and row.correct is not None)
        offsets[task_id] = drafts.tell()
        drafts.write(_line(row, run))

    def line_at(task_id: str) -> bytes:
        drafts.seek(offsets[task_id])
        return drafts.readline()

    await for_each(run.offsets, grade, _ROWS_AT_ONCE)
    if failures and not successes:
        raise UserError(f"No answer could be scored, so the run is unchanged. {failures[0]}")
    return map(line_at, run.offsets)


def _line(row: Row, run: RunFolder) -> bytes:
    """With any fields that a user's own script has added."""
    stored = json.loads(run.line(row.sample_id))
    own = {name: value for name, value in stored.items() if name not in Row.model_fields and "status" in stored}
    return json.dumps(row.model_dump(mode="json") | own, separators=(",", ":")).encode() + b"\n"


def _changes(old: RunFolder, new: RunFolder, before: Summary, after: Summary) -> Rescoring:
    pairs = [(digest, new.digests[task_id]) for task_id, digest in old.digests.items()]
    return Rescoring(
        folder=new.path,
        before=before,
        after=after,
        corrected_golds=sum(was.gold_key != now.gold_key for was, now in pairs),
        flipped=[
            Flip(
                task_id=now.sample_id,
                prediction=now.prediction,
                gold_before=was.gold,
                gold=now.gold,
                correct_before=was.correct,
                correct=now.correct,
            )
            for was, now in pairs
            if now.correct is not None and now.correct != was.correct
        ],
        flipped_workers=sum(
            first != second
            for was, now in pairs
            if was.correct is not None and not was.scoring_error and not now.scoring_error
            for first, second in zip(was.workers_correct, now.workers_correct, strict=True)
        ),
    )
