"""The rows of the quality table: each is a way to synthesize, or a control."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, get_args

from parallel_synthesis.errors import UserError
from parallel_synthesis.kv.layout import Layout
from parallel_synthesis.team.method_config import MethodConfig

if TYPE_CHECKING:
    from parallel_synthesis.kv.checkpoint import Checkpoint

MAJORITY, TEXT, DEFAULT = "majority_vote", "text_mas", "parallel_kv"


@dataclass(frozen=True)
class Condition:
    name: str
    config: MethodConfig
    caches: Literal["own", "none", "other"] = "own"
    reverses_workers: bool = False


def row_of_share(share: float) -> str:
    return f"{DEFAULT}_{share:g}"


def conditions_for(
    default: MethodConfig,
    checkpoints: Sequence[Checkpoint],
    shares: Sequence[float],
    only: Sequence[str],
    *,
    on_real_questions: bool,
) -> list[Condition]:
    """The trained rows, and their controls, are there for each checkpoint that is given."""
    trained = {checkpoint.card.layout: checkpoint for checkpoint in checkpoints}
    if len(trained) < len(checkpoints):
        raise UserError("--parallel_kv_load_dir takes one checkpoint for each layout, and one for text_mas.")
    conditions = [Condition(TEXT, MethodConfig("text_mas")), Condition(DEFAULT, default)]
    conditions += [Condition(row_of_share(share), replace(default, recompute_share=share)) for share in shares]
    if on_real_questions:
        # How far text agrees with itself in another order is the yardstick for same_as_text.
        conditions.append(Condition("text_mas_reversed", MethodConfig("text_mas"), reverses_workers=True))
    if text := trained.get("text"):
        conditions.append(Condition("text_mas_trained", MethodConfig("text_mas", lora=text.lora)))
    for layout in get_args(Layout):
        conditions.append(Condition(f"{layout}_untrained", MethodConfig("parallel_kv", layout=layout)))
        if layout == "anchored":
            with_answers = MethodConfig("parallel_kv", layout=layout, repeat_answers=True)
            conditions.append(Condition("anchored_untrained_with_answers", with_answers))
        if checkpoint := trained.get(layout):
            config = MethodConfig("parallel_kv", layout=layout, mapper=checkpoint.mapper, lora=checkpoint.lora)
            conditions.append(Condition(f"{layout}_trained", config))
        elif layout == "anchored" and "paper" not in trained:
            config = MethodConfig("parallel_kv", layout=layout)
        else:
            continue
        conditions.append(Condition(f"{layout}_no_caches", config, "none"))
        conditions.append(Condition(f"{layout}_other_caches", config, "other"))
    names = [condition.name for condition in conditions]
    if unknown := [name for name in only if name not in (*names, MAJORITY)]:
        raise UserError(f"--only {unknown[0]}: with these checkpoints, the rows are {', '.join(names)}.")
    # Every row of real questions is compared with text, so text is measured whatever --only says.
    wanted = (*only, TEXT, *map(row_of_share, shares)) if on_real_questions or shares else only
    return [condition for condition in conditions if not only or condition.name in wanted]
