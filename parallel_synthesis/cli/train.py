"""parallel-synthesis train"""

from collections.abc import Iterator, Sequence

from parallel_synthesis.cli.flags import given_flags, parse
from parallel_synthesis.spec.unused import refuse_unused
from parallel_synthesis.system.extras import require
from parallel_synthesis.system.terminal import say
from parallel_synthesis.training.settings import TrainSettings


def main(prog: str, args: Sequence[str]) -> None:
    settings = parse(TrainSettings, prog, args)
    refuse_unused(_unused(settings), given_flags(args))
    require("train", "Training")
    from parallel_synthesis.training.trainer import train  # after --help, since it imports torch

    try:
        train(settings)
    except KeyboardInterrupt:
        say("Interrupted. The same command, without --overwrite, carries on from the last save.")
        raise


def _unused(settings: TrainSettings) -> Iterator[tuple[str, str]]:
    if not settings.data.data:
        yield "max_examples", "there is no --data"
        yield "paragraphs_per_worker", "there is no --data"
    if settings.target.method == "text_mas" and settings.target.kv_layout != "anchored":
        yield "kv_layout", "--method text_mas reads no caches"
