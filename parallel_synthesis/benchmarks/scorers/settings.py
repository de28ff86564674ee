"""The flags that choose a scorer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, get_args

from parallel_synthesis.errors import UserError
from parallel_synthesis.records import ScorerName
from parallel_synthesis.setting_kinds import FREE_TO_CHANGE


@dataclass(frozen=True)
class ScorerSettings:
    """Which rule decides what is right. The official verdict is stored beside any other."""

    scorer: Annotated[ScorerName | None, FREE_TO_CHANGE] = None
    """By default official, or that of the run that is resumed or replayed. paper is the method's paper's GAIA rule."""
    judge_model: Annotated[str | None, FREE_TO_CHANGE] = None
    """The model for --scorer judge."""
    judge_base_url: Annotated[str | None, FREE_TO_CHANGE] = None
    """Its OpenAI-compatible server; by default --base_url. Its key is JUDGE_API_KEY."""

    def following(self, *earlier: Mapping[str, Any]) -> "ScorerSettings":
        """With the first earlier run's scorer where no flag names one. An address never comes from a run folder."""
        stored = next((args for args in earlier if args.get("scorer") in get_args(ScorerName)), {})
        scorer = self.scorer or stored.get("scorer", "official")
        if scorer != "judge" and (self.judge_model or self.judge_base_url):
            raise UserError("--judge_model and --judge_base_url need --scorer judge.")
        model = (self.judge_model or stored.get("judge_model")) if scorer == "judge" else None
        return replace(self, scorer=scorer, judge_model=model)
