"""What a run's flags came to, and the books that it keeps."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from parallel_synthesis.spec.base import EXECUTION, PerTask, Settings
from parallel_synthesis.spec.tariff import Tariff
from parallel_synthesis.transcript.messages import ToolSchema
from parallel_synthesis.transcript.records import ToolFormat

FORMAT_VERSION = 3
Digests = Mapping[str, str]


@dataclass(frozen=True)
class Wording:
    """All that a model is told apart from its task, as a stored run or a checkpoint had it."""

    origin: str
    prompt_set: str
    templates: Mapping[str, str] | None = None
    """None for those that the named set has now."""
    prompts_digest: str | None = None
    tool_schemas: Mapping[str, ToolSchema] = field(default_factory=dict)
    tool_format: ToolFormat | None = None
    """None if it was chosen for another model."""
    checkpoint_revision: str | None = None
    """The checkpoint that it went with."""


@dataclass(frozen=True)
class Inputs(Settings):
    """All else that can change an answer."""

    model_revision: str | None = None
    worker_model_name: str | None = None
    """Whose tokens the workers' records hold, which in a replay may be another model's."""
    worker_model_revision: str | None = None
    checkpoint_revision: str | None = None
    dataset_revision: str | None = None
    context_length: int | None = None
    engine_args_in_answers: Mapping[str, Any] | None = None
    prompts_digest: str | None = None
    prompt_templates: Mapping[str, str] | None = None
    tool_schemas: Mapping[str, ToolSchema] = field(default_factory=dict)
    """Of the built-in tools."""
    added_tool_schemas: tuple[ToolSchema, ...] = ()
    added_tools: tuple[str, ...] = ()
    tools_digest: str | None = None
    mcp_digest: str | None = None
    corpus_digest: str | None = None
    sandbox: str | None = None
    question_digests: Annotated[Digests, PerTask("question or file name")] = field(default_factory=dict)
    """In the tasks' order. A shard has those of the whole run."""
    attachment_digests: Annotated[Digests, PerTask("attachment or paragraph")] = field(default_factory=dict)
    gold_digests: Annotated[Digests, PerTask("gold answer")] = field(default_factory=dict)
    source_digests: Annotated[Digests, PerTask("set of stored workers")] = field(default_factory=dict)
    """In a replay, by sample id."""


@dataclass(frozen=True)
class SentFields:
    """The fields of a run's requests, once the server has had its say."""

    accepted: list[str]
    renamed: dict[str, str]
    dropped: list[str]
    """Refused, or known to be ignored."""
    path: str = "/chat/completions"


@dataclass(frozen=True)
class Provenance(Settings):
    """None of it changes an answer."""

    format_version: Annotated[int, EXECUTION] = FORMAT_VERSION
    run_id: Annotated[str | None, EXECUTION] = None
    versions: Annotated[Mapping[str, str], EXECUTION] = field(default_factory=dict)
    prompt_set: Annotated[str, EXECUTION] = "default"
    planned_samples: Annotated[int | None, EXECUTION] = None
    trained_on_tasks: Annotated[int, EXECUTION] = 0
    copy_name: Annotated[str | None, EXECUTION] = None
    task_file: Annotated[str | None, EXECUTION] = None
    request_fields: Annotated[SentFields | None, EXECUTION] = None
    corrected_golds: Annotated[Mapping[str, tuple[str, ...]], EXECUTION] = field(default_factory=dict)
    """For each task whose gold answer `rescore` has changed, the digests of the earlier ones."""
    tariffs: Annotated[Mapping[str, Tariff], EXECUTION] = field(default_factory=dict)
    """By model: the list prices as they were when the run began, and what a replay's workers cost in their own run."""
    stopped_because: Annotated[str | None, EXECUTION] = None
    """Why the latest command ended before its tasks did."""
    merged_shards: Annotated[int | None, EXECUTION] = None
    imported: Annotated[bool, EXECUTION] = False
    """Another program made the run, so it cannot be resumed."""
    unrecorded: Annotated[tuple[str, ...], EXECUTION] = ()
    """Settings and inputs that the run's maker did not store. They differ from nothing."""
    seal: Annotated[str | None, EXECUTION] = None
