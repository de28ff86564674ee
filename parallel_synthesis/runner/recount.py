"""A replay with --method vote, which counts the stored workers' answers and loads no model."""

import logging
from collections.abc import Collection
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from parallel_synthesis.benchmarks.base import Benchmark
from parallel_synthesis.errors import UserError
from parallel_synthesis.records import FORMAT_VERSION, Row
from parallel_synthesis.runner.resynthesis import StoredSample
from parallel_synthesis.sample import Sample
from parallel_synthesis.store.folder import RunFolder
from parallel_synthesis.store.replay_settings import ReplaySettings
from parallel_synthesis.store.run_args import RunArgs, as_stored, upgraded, without_credentials
from parallel_synthesis.synthesis.methods.vote import count_votes
from parallel_synthesis.task_log import TaskLog

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recount:
    """Takes a team's place in a run."""

    source: RunFolder
    num_workers: int
    stop_when_agreed: int | None
    benchmark: Benchmark
    facts = None

    async def answer(self, sample: Sample, task_log: TaskLog, scratch_root: Path | None = None) -> Row:
        stored = StoredSample(sample.task, self.source.row(sample.task.task_id), self.num_workers)
        outcome = stored.fault or count_votes(stored.stored_agents, self.stop_when_agreed, self.benchmark.are_same)
        return stored.row(task_log, outcome)

    async def close(self) -> None:
        """It holds nothing."""


def describe_recount(settings: ReplaySettings, source: RunFolder, given: Collection[str]) -> RunArgs:
    """The model and the tools are those that the workers had."""
    if settings.scale.uses_ray:
        raise UserError("A replay with --method vote runs no model, so it takes no --replicas or --ray_address.")
    groups = settings.engine, settings.agent, settings.tools
    if unused := [field.name for group in groups for field in fields(group) if field.name in given]:
        log.warning("A replay with --method vote runs no model, and does not use --%s.", ", --".join(unused))
    dropped = ("merged_shards", "planned_task_ids")
    args = {name: value for name, value in upgraded(source.labels).items() if name not in dropped}
    for group in (settings.source, settings.output, settings.scale, settings.scoring):
        args |= asdict(group)
    own = ("method", "parallel_kv_num_parallel_agents", "worker_memory_mode", "stop_when_agreed")
    args |= {name: getattr(settings.method, name) for name in own}
    args |= dict.fromkeys(("parallel_kv_load_dir", "checkpoint_revision", "kv_layout"))
    args |= {"format_version": FORMAT_VERSION, "judge_base_url": without_credentials(settings.scoring.judge_base_url)}
    return as_stored(args)
