"""parallel-synthesis-gaia-sanity"""

import sys

from parallel_synthesis.cli.common import command, given_flags, parse
from parallel_synthesis.cli.running import run_resumably
from parallel_synthesis.runner.replay import run_replay
from parallel_synthesis.store.replay_settings import ReplaySettings


def main() -> None:
    with command():
        settings = parse(ReplaySettings, "parallel-synthesis-gaia-sanity")
        run_resumably(run_replay(settings, given_flags(sys.argv[1:])))
