"""parallel-synthesis rescore"""

import asyncio
from collections.abc import Sequence

from rich.table import Column, Table

from parallel_synthesis.cli.flags import parse_over_stored
from parallel_synthesis.errors import UserError
from parallel_synthesis.runs.display import print_summary
from parallel_synthesis.runs.rescore import RescoreSettings, Rescoring, rescore
from parallel_synthesis.system.terminal import console, literal, say

_WORDS = {True: "right", False: "wrong", None: "unscored"}


def main(prog: str, args: Sequence[str]) -> None:
    settings, scoring = parse_over_stored(RescoreSettings, "scoring", prog, args)
    result = asyncio.run(rescore(settings, scoring))
    if settings.json:
        print(result.model_dump_json())
    else:
        _print(result)
    if missing := result.after.without_verdict:
        raise UserError(f"{missing} tasks lack a verdict. Rescoring {result.folder} again asks only for those.")


def _print(result: Rescoring) -> None:
    print_summary(result.after)
    if result.flipped:
        table = Table(Column("Flipped task", overflow="fold"), "Was", "Now", "Prediction", "Gold")
        for flip in result.flipped:
            gold = flip.gold if flip.gold_before in (None, flip.gold) else f"{flip.gold} (was {flip.gold_before})"
            cells = _WORDS[flip.correct_before], _WORDS[flip.correct], flip.prediction[:60], str(gold)[:120]
            table.add_row(*map(literal, (flip.task_id, *cells)))
        console.print(table)
    corrected = f"{result.corrected_golds} gold answers changed. " if result.corrected_golds else ""
    say(f"{corrected}{len(result.flipped)} verdicts of tasks flipped, and {result.flipped_workers} of workers.")
    say(f"Before ({result.before.scorer}): {result.before.describe()}")
    say(f"Now ({result.after.scorer}): {result.after.describe()}")
    say(f"Run folder: {result.folder}")
