"""parallel-synthesis-gaia-sanity"""

import sys

from parallel_synthesis.cli.common import command, parse
from parallel_synthesis.cli.running import run_resumably
from parallel_synthesis.runs.replay import run_replay
from parallel_synthesis.runs.replay_settings import ReplaySettings


def main() -> None:
    with command():
        settings = parse(ReplaySettings, "parallel-synthesis-gaia-sanity")
        given = {word[2:].partition("=")[0].replace("-", "_") for word in sys.argv[1:] if word.startswith("--")}
        run_resumably(run_replay(settings, given))
