"""Scores a stored run again, by another scorer or against corrected gold answers. No agent runs."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, aclosing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Literal

from pydantic import BaseModel
from tyro.conf import Positional

from parallel_synthesis.errors import UserError
from parallel_synthesis.runs.corrections import Corrections, from_gold_table, from_task_file
from parallel_synthesis.runs.price_list import with_tariffs
from parallel_synthesis.runs.spending import unfinished_charges
from parallel_synthesis.runs.store.digest import Digest
from parallel_synthesis.runs.store.folder import ROWS_FILE, RunFolder, with_tasks_of
from parallel_synthesis.runs.store.writer import line_of, replace_run
from parallel_synthesis.runs.summary import Summary, summarize, summary_of
from parallel_synthesis.spec.run import RunSpec, Values
from parallel_synthesis.spec.seal import seal_of, untrusted
from parallel_synthesis.spec.tasks import ScorerSettings
from parallel_synthesis.system.concurrency import for_each
from parallel_synthesis.system.files import lock_folder, writing
from parallel_synthesis.tasks.grader import Grader
from parallel_synthesis.tasks.registry import benchmark_named

_ROWS_AT_ONCE = 8


@dataclass(frozen=True)
class RescoreSettings:
    """Score a stored run again, without running an agent. Its earlier verdicts are kept."""

    run: Positional[tuple[Path, ...]]
    """Run folders, or a study's."""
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
    """Print a line of JSON for each run instead."""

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


async def rescore(path: Path, settings: RescoreSettings, scoring: Values) -> Rescoring:
    """`scoring` has the flags of the scorer that were given."""
    found = RunFolder(path)
    _check(found, settings)  # before the lock, which would leave a file in a folder that is not ours
    source, target = found.path, settings.output_dir or found.path
    with ExitStack() as locks:
        if not settings.output_dir:
            locks.enter_context(lock_folder(source))
        run = RunFolder(source)
        before = summary_of(run)
        benchmark = benchmark_named(before.benchmark)
        # The address of a judge is never the stored one, which may be a stranger's.
        stored = {name: run.spec.values[name] for name in ("scorer", "judge_model")}
        is_judge_wanted = benchmark.judge_rule and scoring.get("judge_model")
        scoring = {"scorer": "official", **scoring} if is_judge_wanted else scoring
        stored = stored if scoring.get("scorer", stored["scorer"]) == stored["scorer"] else {}
        scorer = ScorerSettings(**{**stored, **scoring})
        corrections = from_task_file(run, benchmark, settings.tasks) if settings.tasks else {}
        corrections |= from_gold_table(run, benchmark, settings.gold) if settings.gold else {}
        if not corrections and all(digest.gold is None for digest in run.digests.values()):
            raise UserError(f"{source} has no gold answers. Give them with --tasks or --gold.")
        # The agents' address only decides whether their key may go to the judge.
        agents_url = run.spec.engine.base_url if scorer.judge_base_url else None
        async with aclosing(Grader(benchmark, scorer, settings.python_sandbox, agents_url)) as grader:
            await grader.check()
            if settings.output_dir:
                locks.enter_context(lock_folder(target))
            with writing(target), tempfile.TemporaryFile(dir=target) as drafts:
                lines, digests = await _graded(run, grader, corrections, drafts)
                spec = _rescored_spec(run, digests, scorer)
                replace_run(
                    target,
                    spec,
                    lines,
                    after := summarize(list(digests.values()), spec, unfinished_charges(run.journal, digests)),
                )
    return _changes(target, [(old, digests[key]) for key, old in run.digests.items()], before, after)


def _rescored_spec(run: RunFolder, digests: Mapping[str, Digest], scorer: ScorerSettings) -> RunSpec:
    corrected = dict(run.spec.provenance.corrected_golds)
    for old in (old for key, old in run.digests.items() if old.gold_key != digests[key].gold_key):
        corrected[old.task_id] = tuple({*corrected.get(old.task_id, ()), old.gold_key})
    # A merge may replace an earlier merge unasked, and must not replace these verdicts so.
    spec = run.spec.changed(asdict(scorer), corrected_golds=corrected, merged_shards=None)
    spec = with_tariffs(with_tasks_of(spec, list(digests.values())), run.spec)
    return spec if untrusted(run.spec) else spec.changed(seal=seal_of(spec))


def _check(run: RunFolder, settings: RescoreSettings) -> None:
    if not run.digests:
        raise UserError(f"{run.path} has no rows yet.")
    if settings.output_dir and (settings.output_dir / ROWS_FILE).exists():
        raise UserError(f"--output_dir {settings.output_dir} already holds a run.")
    if run.spec.provenance.imported and not settings.output_dir:
        raise UserError(f"{run.path} is in the paper's format, which is never written to. Pass --output_dir.")


async def _graded(
    run: RunFolder, grader: Grader, corrections: Corrections, drafts: IO[bytes]
) -> tuple[Iterator[bytes], dict[str, Digest]]:
    """In the run's order. They wait on disk, so that memory does not grow with the transcripts."""
    offsets: dict[str, int] = {}
    digests = dict(run.digests)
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
        offsets[task_id], digests[task_id] = drafts.tell(), Digest.of(row)
        drafts.write(line_of(row))

    def line_at(task_id: str) -> bytes:
        drafts.seek(offsets[task_id])
        return drafts.readline()

    await for_each(run.offsets, grade, _ROWS_AT_ONCE)
    if failures and not successes:
        raise UserError(f"No answer could be scored, so the run is unchanged. {failures[0]}")
    return map(line_at, run.offsets), digests


def _changes(folder: Path, pairs: Sequence[tuple[Digest, Digest]], before: Summary, after: Summary) -> Rescoring:
    return Rescoring(
        folder=folder,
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
