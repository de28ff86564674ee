"""parallel-synthesis-gaia"""

import sys

from parallel_synthesis.cli.common import command, given_flags, parse
from parallel_synthesis.cli.running import run_resumably
from parallel_synthesis.runner.fresh_run import run_gaia
from parallel_synthesis.store.settings import RunSettings


def main() -> None:
    with command():
        run_resumably(run_gaia(parse(RunSettings, "parallel-synthesis-gaia"), given_flags(sys.argv[1:])))
