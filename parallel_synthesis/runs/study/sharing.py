"""A run that takes over the workers which the study's other runs hold, and runs only the rest."""

from collections.abc import Sequence

from parallel_synthesis.runs.store.folder import RunFolder
from parallel_synthesis.spec.differences import differences
from parallel_synthesis.spec.run import RunSpec
from parallel_synthesis.tasks.task import Task
from parallel_synthesis.team.sample import Sample
from parallel_synthesis.transcript.records import SINGLE_AGENT_ROLE, WORKER_ROLE_PREFIX, AgentRecord

_MAY_DIFFER = ("method", "parallel_kv_num_parallel_agents", "context_length", "tool_format")  # an engine settles two


class Lenders:
    def __init__(self, runs: Sequence[RunFolder], spec: RunSpec, tasks: Sequence[Task]) -> None:
        """A run whose model, prompts or tasks have changed since lends nothing."""
        spec = spec.changed(attachment_digests={task.task_id: task.attachments_digest for task in tasks})
        self._runs = [run for run in runs if not differences(run.spec, spec, _MAY_DIFFER)]
        self._spec = spec

    def sample_for(self, task: Task) -> Sample:
        held = [run for run in self._runs if task.sample_id in run.digests]
        rows = [run.row(task.sample_id) for run in held if run.digests[task.sample_id].task_key == task.key]
        workers = [worker for row in rows for worker in row.workers if worker.was_unhindered]
        # Of two in one role the later counts, and a run's own is newer than a copy.
        workers.sort(key=lambda worker: not worker.is_shared)
        if not self._spec.method.has_workers:
            workers = [_alone(worker) for worker in workers if worker.role == f"{WORKER_ROLE_PREFIX}1"]
        return Sample(task, kept=[worker.model_copy(update={"is_shared": True}) for worker in workers])


def _alone(worker: AgentRecord) -> AgentRecord:
    """The first worker has the very prompt of an agent that answers alone."""
    unscored = {name: AgentRecord.model_fields[name].default for name in ("correct", "verdicts", "answer_group")}
    return worker.model_copy(update={"name": "Agent", "role": SINGLE_AGENT_ROLE, "kind": "single", **unscored})
