"""parallel-synthesis submission"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from parallel_synthesis.analysis.submission import write_submission
from parallel_synthesis.cli.flags import parse
from parallel_synthesis.errors import UserError
from parallel_synthesis.runs.store.folder import RunFolder
from parallel_synthesis.system.terminal import say


@dataclass(frozen=True)
class SubmissionCommand:
    """Write the file for GAIA's leaderboard, once it passes the leaderboard's rules."""

    run: Positional[tuple[Path, ...]]
    """A run on the test split, or several that cover it together."""
    output: Path | None = None
    """By default submission.jsonl in the first run's folder."""


def main(prog: str, args: Sequence[str]) -> None:
    settings = parse(SubmissionCommand, prog, args)
    if not settings.run:
        raise UserError(f"Name a run folder. See {prog} --help.")
    runs = [RunFolder(path) for path in settings.run]
    path = settings.output or runs[0].path / "submission.jsonl"
    digests = write_submission(runs, path)
    errors = sum(digest.status == "error" for digest in digests)
    say(f"Wrote {len(digests)} answers to {path}")
    if len(digests) < sum(len(run.digests) for run in runs):
        say("They are each task's first repeat.")
    if empty := sum(not digest.prediction for digest in digests):
        say(f"{empty} are empty, {errors} of them from errors, which resuming the run would try again.", "yellow")
