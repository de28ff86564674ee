"""parallel-synthesis report"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from parallel_synthesis.analysis.report.page import write_report
from parallel_synthesis.cli.flags import parse_over_stored
from parallel_synthesis.runs.store.folder import RunFolder
from parallel_synthesis.spec.execution import Prices
from parallel_synthesis.system.terminal import say


@dataclass(frozen=True)
class ReportCommand:
    """Write a run's report, toolcall_analysis.html: one file that works offline."""

    run_dir: Path
    """The run folder, finished or not."""
    include_prompts: bool = False
    """Also show the prompts that each agent was given."""
    compare: Path | None = None
    """A second run to put beside it."""
    prices: Prices = field(default_factory=Prices)


def main(prog: str, args: Sequence[str]) -> None:
    settings, prices = parse_over_stored(ReportCommand, "prices", prog, args)
    other = RunFolder(settings.compare) if settings.compare else None
    path = write_report(RunFolder(settings.run_dir), other, include_prompts=settings.include_prompts, prices=prices)
    say(f"Report: {path.absolute()}")
