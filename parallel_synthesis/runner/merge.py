"""Joining a run's shards into its folder. The shards stay as they are."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from parallel_synthesis.analysis.summary import Summary, summary_of
from parallel_synthesis.errors import UserError
from parallel_synthesis.files import lock_folder, write_whole, writing
from parallel_synthesis.records import sample_id
from parallel_synthesis.store.folder import REPORT_FILE, ROWS_FILE, SUMMARY_FILE, RunFolder
from parallel_synthesis.store.run_args import differences
from parallel_synthesis.store.settings import SHARDS_FOLDER
from parallel_synthesis.store.writer import write_args, write_summary

_MOST_NAMED = 12


def merge(folder: Path, *, allow_missing: bool = False, overwrite: bool = False) -> tuple[Summary, list[str]]:
    """The joined run's summary, and what it lacks."""
    paths = sorted(path.parent for path in folder.glob(f"{SHARDS_FOLDER}/*/{ROWS_FILE}"))
    if not paths:
        raise UserError(
            f"{folder} has no run under {SHARDS_FOLDER}/. Shards are made with --num_shards and --shard_id."
        )
    with ExitStack() as locks:
        for path in (folder, *paths):
            locks.enter_context(lock_folder(path))
        shards = [RunFolder(path) for path in paths]
        if strangers := [shard.path for shard in shards if "planned_task_ids" not in shard.args]:
            raise UserError(f"{strangers[0]} is no shard: it was not run with --num_shards.")
        conflicts, gaps = list(_conflicts(shards)), list(_gaps(shards))
        if conflicts or (gaps and not allow_missing):
            advice = "" if conflicts else " Run those shards again, or pass --allow_missing."
            raise UserError(f"The shards do not make one run: {'; '.join(conflicts + gaps)}.{advice}")
        if not overwrite:
            _check_nothing_is_lost(folder)
        return _write(folder, shards), gaps


def _conflicts(shards: Sequence[RunFolder]) -> Iterator[str]:
    first, *others = shards
    # Shards that start side by side at midnight can have two dates.
    own = {name: first.args.get(name) for name in ("shard_id", "date")}
    for shard in others:
        changes = differences(first.args, shard.args | own)
        if shard.args["planned_task_ids"] != first.args["planned_task_ids"]:
            changes.append("it has another list of tasks")
        if any(shard.args.get(name) != first.args.get(name) for name in ("scorer", "judge_model")):
            changes.append("it has another scorer")
        if changes:
            yield f"{shard.path.name} has other settings than {first.path.name} ({', '.join(changes)})"
    if doubled := _repeated(shard.args["shard_id"] for shard in shards):
        yield f"shards that are there twice: {_named(doubled)}"
    if doubled := _repeated(task_id for shard in shards for task_id in shard.digests):
        yield f"tasks that are there twice: {_named(doubled)}"
    planned = set(first.args["planned_task_ids"])
    if foreign := [key for shard in shards for key, digest in shard.digests.items() if digest.task_id not in planned]:
        yield f"tasks that are not of this run: {_named(foreign)}"


def _gaps(shards: Sequence[RunFolder]) -> Iterator[str]:
    args = shards[0].args
    if missing := sorted(set(range(args["num_shards"])) - {shard.args["shard_id"] for shard in shards}):
        yield f"missing shards: {_named(missing)}"
    done = {task_id for shard in shards for task_id in shard.digests}
    if undone := [f"{key} (shard {number})" for key, number in _planned(shards).items() if key not in done]:
        yield f"missing tasks: {_named(undone)}"


def _repeats(shards: Sequence[RunFolder]) -> int:
    """One shard may have been extended before the others."""
    return max(shard.args.get("repeats") or 1 for shard in shards)


def _planned(shards: Sequence[RunFolder]) -> dict[str, int]:
    """Each sample's id, with the number of its shard."""
    args = shards[0].args
    return {
        sample_id(task_id, repeat): place % args["num_shards"]
        for repeat in range(1, _repeats(shards) + 1)
        for place, task_id in enumerate(args["planned_task_ids"])
    }


def _check_nothing_is_lost(folder: Path) -> None:
    """An earlier merge can be replaced. A run, or a merge that was resumed, has rows that no shard has."""
    if (folder / ROWS_FILE).is_file() and (old := RunFolder(folder)).digests and "merged_shards" not in old.args:
        raise UserError(f"{folder} holds rows that are not from its shards. --overwrite replaces them.")


def _write(folder: Path, shards: Sequence[RunFolder]) -> Summary:
    args = dict(shards[0].args)
    args.pop("run_id", None)  # the shards' journals stay with the shards
    del args["planned_task_ids"]
    planned, args["repeats"] = _planned(shards), _repeats(shards)
    args |= {"num_shards": 1, "shard_id": None, "planned_samples": len(planned), "merged_shards": len(shards)}
    args["trained_on_tasks"] = sum(shard.args["trained_on_tasks"] for shard in shards)
    holders = {task_id: shard for shard in shards for task_id in shard.digests}
    with writing(folder):  # first, so that old rows never stand beside new settings
        for name in (ROWS_FILE, SUMMARY_FILE, REPORT_FILE):
            (folder / name).unlink(missing_ok=True)
    write_args(folder, args)
    write_whole(folder / ROWS_FILE, (holders[key].line(key).rstrip() + b"\n" for key in planned if key in holders))
    summary = summary_of(RunFolder(folder))
    write_summary(folder, summary)
    return summary


def _repeated(items: Iterable[object]) -> list[object]:
    return [item for item, times in Counter(items).items() if times > 1]


def _named(items: Sequence[object]) -> str:
    more = f" and {len(items) - _MOST_NAMED} more" if len(items) > _MOST_NAMED else ""
    return ", ".join(map(str, items[:_MOST_NAMED])) + more
