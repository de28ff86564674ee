"""Writing a run folder, so that a kill or a full disk at any moment loses nothing that was finished."""

import json
import os
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from pydantic import BaseModel

from parallel_synthesis.errors import UserError, WriteFailed
from parallel_synthesis.runs.store.digest import Digest
from parallel_synthesis.runs.store.folder import ARGS_FILE, REPORT_FILE, ROWS_FILE, SUMMARY_FILE, RunFolder
from parallel_synthesis.runs.store.journal import Journal
from parallel_synthesis.spec.differences import differences
from parallel_synthesis.spec.run import RunSpec, Values
from parallel_synthesis.spec.seal import seal_of
from parallel_synthesis.system.digests import digest
from parallel_synthesis.system.files import lock_folder, write_together, write_whole, writing
from parallel_synthesis.tasks.task import Task
from parallel_synthesis.team.plan import EngineFacts
from parallel_synthesis.transcript.records import Row


def replace_run(folder: Path, spec: RunSpec, lines: Iterable[bytes], summary: BaseModel | None = None) -> None:
    """Whatever the folder holds stays whole until all of the new run is on disk."""
    files = {folder / ROWS_FILE: lines, folder / ARGS_FILE: _args(spec)}
    write_together(files | ({folder / SUMMARY_FILE: _summary(summary)} if summary else {}))
    for name in (REPORT_FILE, *[SUMMARY_FILE] * (summary is None)):
        (folder / name).unlink(missing_ok=True)


def line_of(row: Row) -> bytes:
    return row.model_dump_json().encode() + b"\n"


class RunStore:
    """A run folder that this process holds the lock of, and adds rows to."""

    spec: RunSpec

    def __init__(self, folder: Path, *, overwrite: bool) -> None:
        self.folder = folder
        self.digests: dict[str, Digest] = {}
        self.num_lines = 0
        self.has_begun = False
        """The folder holds this run, and no earlier one that it is to overwrite."""
        self._rows = folder / ROWS_FILE
        self._lock = lock_folder(folder)
        self._overwrites = overwrite and self._rows.is_file()
        self._stored = RunFolder(folder) if self._rows.is_file() and not overwrite else None
        self._held: list[bytes] = []
        self._facts: EngineFacts | None = None
        self._first_rows = {each.task_id: key for key, each in self._stored.digests.items()} if self._stored else {}

    @property
    def holds_a_run(self) -> bool:
        return self._stored is not None

    @property
    def journal(self) -> Journal:
        return Journal(self.folder, self.spec.provenance.run_id)

    def with_corrected_gold(self, task: Task) -> Task:
        """A gold answer that `rescore` has corrected stays so, in every repeat, if the task file has the old one."""
        stored, key = self._stored, self._first_rows.get(task.task_id)
        if stored and key and task.gold_key in stored.spec.provenance.corrected_golds.get(task.task_id, ()):
            return task.with_gold_of(stored.row(key))
        return task

    def begin(self, spec: RunSpec, ignoring: Sequence[str] = ()) -> None:
        """Refuses a run that is not the one whose work the folder holds. It changes no row or setting yet."""
        stored = self._stored
        if stored and not stored.digests and not Journal(self.folder, stored.spec.provenance.run_id).has_replies:
            stored = self._stored = None
        if not stored:
            # The same --overwrite finds its own journal again, while the folder still holds the run before.
            before = (self.folder / ARGS_FILE).stat().st_mtime_ns if (self.folder / ARGS_FILE).exists() else None
            run_id = digest([before, spec.experiment]) if self._overwrites else uuid.uuid4().hex
            self.spec = spec.changed(run_id=run_id)
            self.journal.drop_links()
            return
        old = stored.spec
        self.spec = spec.changed(
            run_id=old.provenance.run_id,
            request_fields=old.provenance.request_fields,
            corrected_golds={**spec.provenance.corrected_golds, **old.provenance.corrected_golds},
        )
        self.journal.drop_links()
        self._refuse_changes(stored, ignoring)
        for task in self.journal.tasks():
            if not (start := task.start) or stored.has_outcome_of(start) or not task.has_replies:
                task.discard()
        self.digests, self.num_lines = dict(stored.digests), stored.num_lines

    def carry_on(self) -> None:
        """Once the rows that were found are known to belong to this run."""
        if self._stored:
            with writing(self._rows), self._rows.open("r+b") as file:
                file.truncate(self._stored.sound_bytes)
                file.seek(max(self._stored.sound_bytes - 1, 0))
                if file.read(1) not in (b"\n", b""):
                    file.write(b"\n")
            write_whole(self.folder / ARGS_FILE, _args(self._sealed))
            self.has_begun = True
        elif not self._overwrites:
            self._start_afresh()

    def row(self, sample_id: str) -> Row:
        """As it was before this command."""
        assert self._stored
        return self._stored.row(sample_id)

    def learn(self, facts: EngineFacts) -> None:
        if facts != self._facts:
            self._facts = facts
            self._change(asdict(facts))

    def note_end(self, stopped_because: str | None) -> None:
        if stopped_because:
            with suppress(WriteFailed):  # a full disk may be the very reason
                self._change({"stopped_because": stopped_because})

    def append(self, row: Row) -> None:
        if self.has_begun:
            with writing(self._rows), self._rows.open("ab") as file:
                file.write(line_of(row))
                file.flush()
                os.fsync(file.fileno())
        else:
            self._held.append(line_of(row))
            if row.status != "error" and any(agent.turns for agent in row.agents):  # or it cannot work
                self._start_afresh()
        self.num_lines += 1
        self.digests[row.sample_id] = Digest.of(row)

    def finish(self, summary: BaseModel) -> None:
        self.journal.tidy()
        if self.has_begun:
            write_whole(self.folder / SUMMARY_FILE, _summary(summary))
            if self.num_lines > len(self.digests):
                run = RunFolder(self.folder)
                write_whole(self._rows, map(run.line, run.offsets))

    def close(self) -> None:
        self._lock.close()

    @property
    def _sealed(self) -> RunSpec:
        return self.spec.changed(seal=seal_of(self.spec))

    def _change(self, values: Values) -> None:
        self.spec = self.spec.changed(values)
        if self.has_begun:
            write_whole(self.folder / ARGS_FILE, _args(self._sealed))

    def _refuse_changes(self, stored: RunFolder, ignoring: Sequence[str]) -> None:
        """A task that has nothing worth keeping may have been edited."""
        worked = [each for each in stored.digests.values() if each.status != "error" or each.has_finished_workers]
        ids = {key for each in worked for key in (each.task_id, each.sample_id)}
        for start in (task.start for task in self.journal.tasks() if task.has_replies):
            ids |= {start.task_id, start.task_id.rpartition("#")[0]} if start else set()
        # A server tells its context only when it is asked, and the team compares it then.
        is_untold = self.spec.engine.engine == "openai" or stored.spec.inputs.context_length is None
        changes = differences(stored.spec.on_tasks(ids), self.spec, [*ignoring, *["context_length"] * is_untold])
        said = ["it was written by another program"] if stored.spec.provenance.imported else list(map(str, changes))
        if said:
            rescore = " `rescore --tasks` applies new answers." * any(each.name == "gold_digests" for each in changes)
            advice = f"Pass another --output_dir, or --overwrite, which deletes that run.{rescore}"
            raise UserError(f"{self.folder} holds another run: {'; '.join(said)}. {advice}")

    def _start_afresh(self) -> None:
        replace_run(self.folder, self._sealed, self._held)
        self.has_begun = True
        self.journal.discard_other_runs()


def _args(spec: RunSpec) -> list[bytes]:
    return [json.dumps(spec.record, indent=2).encode(), b"\n"]


def _summary(summary: BaseModel) -> list[bytes]:
    return [summary.model_dump_json(indent=2).encode(), b"\n"]
