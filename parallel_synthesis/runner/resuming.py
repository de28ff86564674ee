"""What a command takes over from the run that it carries on, where no flag says otherwise."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from parallel_synthesis.benchmarks.base import Benchmark
from parallel_synthesis.messages import ToolSchema
from parallel_synthesis.store.folder import ROWS_FILE, read_args
from parallel_synthesis.store.replay_settings import ReplaySettings
from parallel_synthesis.store.run_args import RunArgs, precedents_in, upgraded
from parallel_synthesis.store.settings import SHARDS_FOLDER, OutputSettings, RunSettings, ScaleSettings
from parallel_synthesis.store.writer import args_of_unfinished_work
from parallel_synthesis.synthesis.prompting import Precedent
from parallel_synthesis.team import TeamPlan
from parallel_synthesis.tools.corpus import Corpus


@dataclass(frozen=True)
class EarlierRun:
    args: RunArgs
    """Empty for a run that starts afresh."""

    @classmethod
    def find(cls, folder: Path, output: OutputSettings, scale: ScaleSettings) -> "EarlierRun":
        """A shard that has not begun follows the others, so that they can be merged."""
        others = sorted(folder.glob(f"{SHARDS_FOLDER}/*")) if scale.num_shards > 1 else []
        for path in () if output.overwrite else (scale.own_folder(folder), *others):
            if (path / ROWS_FILE).is_file() and (path / ROWS_FILE).stat().st_size:
                return cls(upgraded(read_args(path)))
            if args := args_of_unfinished_work(path):
                return cls(args)
        return cls({})

    @property
    def repeats(self) -> int:
        stored = self.args.get("repeats")
        return stored if isinstance(stored, int) else 1

    def plan_team(
        self,
        settings: RunSettings | ReplaySettings,
        given: Collection[str],
        benchmark: Benchmark,
        corpus: Corpus | None,
        replayed: Sequence[Precedent] = (),
        recorded_tools: Sequence[ToolSchema] = (),
    ) -> TeamPlan:
        engine = settings.engine
        # The date is always set, so that replicas and later commands have the same one.
        engine = replace(engine, date=engine.date or self.args.get("date") or engine.day.isoformat())
        if engine.engine == self.args.get("engine") == "openai":
            engine = replace(engine, max_model_len=engine.max_model_len or self.args.get("max_model_len"))
        agent = settings.agent
        # An older release had other defaults for these.
        stored = ({"max_tool_steps", "context_policy"} & self.args.keys()) - agent.set_by_user(given)
        agent = replace(agent, **{name: self.args[name] for name in stored})
        return TeamPlan(
            engine,
            settings.method,
            agent,
            settings.tools,
            settings.output.task_timeout,
            given=given,
            resumed=precedents_in(
                self.args, "the run that is resumed", same_model=self.args.get("model_name") == engine.model_name
            ),
            replayed=replayed,
            benchmark=type(benchmark),
            corpus=corpus,
            recorded_tools=recorded_tools,
        )
