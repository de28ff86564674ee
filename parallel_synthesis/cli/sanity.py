"""parallel-synthesis replay, which is also parallel-synthesis-gaia-sanity."""

import sys
from collections.abc import Sequence

from parallel_synthesis.cli.common import command, given_flags, parse
from parallel_synthesis.cli.running import run_resumably
from parallel_synthesis.runner.replay import run_replay
from parallel_synthesis.store.replay_settings import ReplaySettings


def run(prog: str, args: Sequence[str]) -> None:
    run_resumably(run_replay(parse(ReplaySettings, prog, args), given_flags(args)))


def main() -> None:
    with command():
        run("parallel-synthesis-gaia-sanity", sys.argv[1:])
