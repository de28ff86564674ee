"""parallel-synthesis run, which is also parallel-synthesis-gaia."""

import sys
from collections.abc import Sequence

from parallel_synthesis.cli.common import command, given_flags, parse
from parallel_synthesis.cli.running import run_resumably
from parallel_synthesis.runner.fresh_run import run_benchmark
from parallel_synthesis.store.settings import RunSettings


def run(prog: str, args: Sequence[str]) -> None:
    run_resumably(run_benchmark(parse(RunSettings, prog, args), given_flags(args)))


def main() -> None:
    with command():
        run("parallel-synthesis-gaia", sys.argv[1:])
