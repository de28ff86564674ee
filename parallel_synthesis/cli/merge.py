"""parallel-synthesis merge"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from parallel_synthesis.cli.flags import parse
from parallel_synthesis.runs.display import print_summary
from parallel_synthesis.runs.merge import merge
from parallel_synthesis.system.terminal import say

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MergeCommand:
    """Join the shards under RUN/shards/ into one run in RUN."""

    run: Positional[Path]
    """The --output_dir that the shards were given."""
    allow_missing: bool = False
    """Join what there is, though shards or tasks are missing."""
    overwrite: bool = False
    """Replace rows in RUN that did not come from a merge."""


def main(prog: str, args: Sequence[str]) -> None:
    settings = parse(MergeCommand, prog, args)
    summary, gaps = merge(settings.run, allow_missing=settings.allow_missing, overwrite=settings.overwrite)
    for gap in gaps:
        log.warning("%s", gap)
    print_summary(summary)
    say(f"Run folder: {settings.run}")
