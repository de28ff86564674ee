"""parallel-synthesis train"""

from collections.abc import Iterator, Sequence

from parallel_synthesis.cli.common import given_flags, parse
from parallel_synthesis.runner.idle_flags import refuse_idle
from parallel_synthesis.terminal import say
from parallel_synthesis.training.settings import TrainSettings


def main(prog: str, args: Sequence[str]) -> None:
    settings = parse(TrainSettings, prog, args)
    is_resumed = (
        settings.target.folder.is_dir() and any(settings.target.folder.iterdir()) and not settings.pace.overwrite
    )
    refuse_idle(_idle_flags(settings), given_flags(args), is_resumed=is_resumed)
    from parallel_synthesis.training.trainer import train  # after --help, since it imports torch

    try:
        train(settings)
    except KeyboardInterrupt:
        say("Interrupted. The same command, without --overwrite, carries on from the last save.")
        raise


def _idle_flags(settings: TrainSettings) -> Iterator[tuple[str, str]]:
    if not settings.data.data:
        yield "max_examples", "there is no --data"
        yield "paragraphs_per_worker", "there is no --data"
    if settings.target.method == "text_mas" and settings.target.kv_layout != "anchored":
        yield "kv_layout", "--method text_mas reads no caches"
