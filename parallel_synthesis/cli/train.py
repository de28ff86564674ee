"""parallel-synthesis train"""

from collections.abc import Sequence

from parallel_synthesis.cli.common import parse
from parallel_synthesis.terminal import say
from parallel_synthesis.training.settings import TrainSettings


def main(prog: str, args: Sequence[str]) -> None:
    settings = parse(TrainSettings, prog, args)
    from parallel_synthesis.training.trainer import train  # after --help, since it imports torch

    try:
        train(settings)
    except KeyboardInterrupt:
        say("Interrupted. The same command, without --overwrite, carries on from the last save.")
        raise
