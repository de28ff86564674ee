"""run_args.json."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from parallel_synthesis.errors import UserError
from parallel_synthesis.migrations.prompts import with_prompt_text
from parallel_synthesis.spec.base import settings_of
from parallel_synthesis.spec.inputs import FORMAT_VERSION, Provenance
from parallel_synthesis.spec.run import RunSpec

# What a format behaved as, where it had no setting.
_IMPLIED_IN_2: dict[str, Any] = {"engine_args": None, "engine_args_in_answers": None, "live_web": False}
_IMPLIED_IN_1: dict[str, Any] = {
    "tool_format": "tags", "reasoning_effort": None, "extra_body": None, "no_tools": False, "use_tools": [],
    "corpus_digest": None, "stop_when_agreed": None, "worker_approaches": "same", "added_tools": [], "repeats": 1,
    "vision_model": None, "send_images": False, "num_shards": 1, "shard_id": None,
}  # fmt: skip
# They are known from the rows.
_PER_TASK = ("question_digests", "gold_digests", "source_digests")
_ROWS_SEARCHED_BYTES = 2**23

_FIXED_MIN_CACHED_TOKENS = 65  # in a run that stored none
_SERVER_CONTEXT = 32768  # where none was given or stored


def current_args(args: Mapping[str, Any], rows_file: Path) -> Mapping[str, Any]:
    version = args.get("format_version")
    if version == FORMAT_VERSION:
        return {"min_cached_tokens": _FIXED_MIN_CACHED_TOKENS, **args} if args.get("kv_layout") == "mended" else args
    if version not in (None, 1, 2):
        raise UserError(f"{rows_file.parent} has format version {version}. Upgrade parallel-synthesis to open it.")
    fields = _of_ours(args, rows_file) if version else _of_the_paper(args)
    fields.setdefault("worker_model_name", fields.get("model_name"))
    fields.setdefault("worker_model_revision", fields.get("model_revision"))
    known, current = RunSpec.known(), {}
    for name, value in fields.items():
        try:
            current[name] = known[name].checked(value) if name in known else value
        except ValueError:
            current |= {} if value is None else {f"original_{name}": value}
    # A model in a folder had no revision. The first tools' wording serves, but it lists more than were on offer.
    unknown = {name for name in ("model_revision", "worker_model_revision") if not current.get(name)} | {"tool_schemas"}
    unknown |= known.keys() - current.keys() - {*settings_of(Provenance), *_PER_TASK}
    return current | {"format_version": FORMAT_VERSION, "unrecorded": sorted(unknown)}


def _of_the_paper(args: Mapping[str, Any]) -> dict[str, Any]:
    return {"original_prompts" if name == "prompts" else name: value for name, value in args.items()} | {
        "imported": True
    }


def _of_ours(args: Mapping[str, Any], rows_file: Path) -> dict[str, Any]:
    fields = {"source_run_dir": None, **_IMPLIED_IN_2, **(_IMPLIED_IN_1 if args["format_version"] == 1 else {}), **args}
    is_server = fields.get("engine") == "openai"
    if args["format_version"] == 1 and is_server:  # the server was not asked
        fields["context_length"] = fields.get("max_model_len") or _SERVER_CONTEXT
    fields.setdefault("worker_memory_mode", fields.get("source_worker_memory_mode", "final_output"))
    fields["question_digests"] = dict.fromkeys(fields.get("planned_task_ids", ()), "")
    for name in ("context_policy", "planned_task_ids", "source_worker_memory_mode"):
        fields.pop(name, None)
    began_replies = not is_server or "continue_final_message" in str(fields.get("request_fields"))
    was_small = not is_server and _was_small(fields, rows_file)
    return with_prompt_text(fields, fields.get("prompts"), was_small=was_small, began_replies=began_replies)


def _was_small(fields: Mapping[str, Any], rows_file: Path) -> bool:
    """The weights may be far away, but the transcripts show how the model was spoken to."""
    rows = b""
    with suppress(OSError), rows_file.open("rb") as file:
        rows = file.read(_ROWS_SEARCHED_BYTES)
    if str(fields["worker_memory_mode"]).startswith("full") and b'"judger"' in rows:
        return b"Weigh evidence over head count" not in rows
    return b"If this settles it" in rows or b'"role":"tool"' not in rows
