"""parallel-synthesis bench"""

import asyncio
from collections.abc import Sequence

from rich.table import Column, Table

from parallel_synthesis.bench.quality import QualitySettings, measure_quality
from parallel_synthesis.cli.common import parse
from parallel_synthesis.terminal import console, say
from parallel_synthesis.training.problems import KINDS


def quality(prog: str, args: Sequence[str]) -> None:
    settings = parse(QualitySettings, prog, args)
    result = asyncio.run(measure_quality(settings))
    table = Table(Column("", no_wrap=True), "all", *KINDS, caption="In brackets: 95% intervals")
    for name, row in result.conditions.items():
        table.add_row(name, *(score.in_brief() for score in (row, *row.by_kind.values())))
    console.print(table)
    say(f"{result.model_name} on {result.engine}, {result.problems} synthetic problems. This says nothing about GAIA.")
    if not settings.options.parallel_kv_load_dir:
        say("For the trained rows, pass checkpoints from `parallel-synthesis train` in --parallel_kv_load_dir.")
    if settings.options.json:
        print(result.model_dump_json())
