"""A replay with --method vote, which counts the stored workers' answers and loads no model."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path

from parallel_synthesis.benchmarks.base import Benchmark
from parallel_synthesis.errors import UserError
from parallel_synthesis.events import TaskStarted
from parallel_synthesis.records import FORMAT_VERSION, Row
from parallel_synthesis.runner.resynthesis import StoredSample
from parallel_synthesis.sample import Sample
from parallel_synthesis.setting_kinds import FREE_TO_CHANGE, names_marked
from parallel_synthesis.store.folder import RunFolder
from parallel_synthesis.store.replay_settings import ReplaySettings
from parallel_synthesis.store.run_args import RunArgs, as_stored, upgraded, without_credentials
from parallel_synthesis.synthesis.methods.vote import count_votes
from parallel_synthesis.task_log import TaskLog


@dataclass(frozen=True)
class Recount:
    """Takes a team's place in a run."""

    source: RunFolder
    num_workers: int
    stop_when_agreed: int | None
    benchmark: Benchmark
    facts = None

    async def answer(self, sample: Sample, task_log: TaskLog, start: TaskStarted, scratch_root: Path) -> Row:
        task_log.emit(start)
        stored = StoredSample(sample.task, self.source.row(sample.task.sample_id), self.num_workers)
        outcome = stored.fault or count_votes(stored.stored_agents, self.stop_when_agreed, self.benchmark.are_same)
        return stored.row(task_log, outcome)

    async def close(self) -> None:
        """It holds nothing."""


def describe_recount(settings: ReplaySettings, source: RunFolder, given: Collection[str]) -> RunArgs:
    """The model and the tools are those that the workers had."""
    if settings.scale.uses_ray:
        raise UserError("A replay with --method vote runs no model, so it takes no --replicas or --ray_address.")
    dropped = ("merged_shards", "planned_task_ids")
    args = {name: value for name, value in upgraded(source.labels).items() if name not in dropped}
    asked = as_stored(
        asdict(settings.engine) | asdict(settings.agent) | asdict(settings.tools) | asdict(settings.method)
    )
    own = ("method", "parallel_kv_num_parallel_agents", "worker_memory_mode", "stop_when_agreed")
    # Where the workers ran may be named, as for any replay. How they ran cannot be changed now.
    fixed = set(given) - {*own, "engine", "python_sandbox"} - names_marked(ReplaySettings, FREE_TO_CHANGE)
    if changed := sorted(name for name in fixed & asked.keys() if asked[name] not in (args.get(name), "auto")):
        raise UserError(f"A replay with --method vote runs no model, so it cannot change --{changed[0]}.")
    for group in (settings.source, settings.output, settings.scale, settings.scoring, settings.cost):
        args |= asdict(group)
    args |= {name: getattr(settings.method, name) for name in own}
    args |= dict.fromkeys(("parallel_kv_load_dir", "checkpoint_revision", "kv_layout"))
    args |= {"format_version": FORMAT_VERSION, "judge_base_url": without_credentials(settings.scoring.judge_base_url)}
    return as_stored(args)
