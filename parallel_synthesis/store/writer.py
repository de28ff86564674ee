"""Writing a run folder, so that a kill at any moment loses no finished row."""

import json
import logging
import os
import uuid
from pathlib import Path

from pydantic import BaseModel

from parallel_synthesis.files import lock_folder, write_whole, writing
from parallel_synthesis.records import Row
from parallel_synthesis.store.digest import Digest
from parallel_synthesis.store.folder import ARGS_FILE, REPORT_FILE, ROWS_FILE, SUMMARY_FILE, RunFolder, read_args
from parallel_synthesis.store.journal import JOURNAL_FOLDER, Journal
from parallel_synthesis.store.run_args import LEARNT, RunArgs, check_same_run, differences

log = logging.getLogger(__name__)


def write_args(folder: Path, args: RunArgs) -> None:
    write_whole(folder / ARGS_FILE, [json.dumps(args, indent=2).encode(), b"\n"])


def write_summary(folder: Path, summary: BaseModel) -> None:
    write_whole(folder / SUMMARY_FILE, [summary.model_dump_json(indent=2).encode(), b"\n"])


def args_of_unfinished_work(folder: Path) -> RunArgs:
    """The settings of the run in the folder, if its journal holds replies."""
    if not (folder / JOURNAL_FOLDER).is_dir() or not (folder / ROWS_FILE).is_file():
        return {}
    args = read_args(folder)
    return args if Journal(folder, args.get("run_id")).has_replies else {}


class RunStore:
    """A run folder that this process holds the lock of, and adds rows to."""

    def __init__(self, folder: Path, args: RunArgs, *, overwrite: bool) -> None:
        self.folder = folder
        self.digests: dict[str, Digest] = {}
        self._args = args | {"run_id": uuid.uuid4().hex}
        self._rows = folder / ROWS_FILE
        self.num_lines = 0
        self._is_resumed = False
        self._is_started = False
        self._lock = lock_folder(folder)
        self.journal.drop_links()
        has_rows = self._rows.exists() and self._rows.stat().st_size > 0
        unfinished = {} if has_rows else args_of_unfinished_work(folder)
        if not has_rows and not unfinished:
            self._start_afresh()
        elif unfinished and (changes := differences(unfinished, args)) and not overwrite:
            log.warning(
                "%s holds unfinished tasks with other settings (%s). They go once this run has a row.",
                folder,
                changes[0],
            )
        elif not overwrite:
            self._resume(RunFolder(folder))

    @property
    def journal(self) -> Journal:
        return Journal(self.folder, self._args["run_id"])

    @property
    def has_begun(self) -> bool:
        return self._is_started

    def carry_on(self) -> None:
        """Once the rows found are known to belong to this run."""
        if self._is_resumed and not self._is_started:
            self._write_args()
            self.journal.discard_other_runs()

    def update_args(self, learnt: RunArgs) -> None:
        if self._args | learnt != self._args:
            self._args = self._args | learnt
            if self._is_started:
                self._write_args()

    def append(self, row: Row) -> None:
        self.carry_on()
        if not self._is_started:
            self._start_afresh()  # only now, so that a run that cannot start overwrites nothing
        with writing(self._rows), self._rows.open("ab") as file:
            file.write(row.model_dump_json().encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
        self.num_lines += 1
        self.digests[row.sample_id] = Digest.of(row)

    def close(self, summary: BaseModel | None = None) -> None:
        with self._lock:
            if not self._is_started and not self._is_resumed:
                self.journal.discard()  # the folder still holds the run before, so nothing could resume this one
            self.journal.tidy()
            if not self._is_started:
                return
            if summary:
                write_summary(self.folder, summary)
            if self.num_lines > len(self.digests):
                run = RunFolder(self.folder)
                write_whole(self._rows, map(run.line, run.offsets))

    def _start_afresh(self) -> None:
        # The old rows go first, so that they never stand beside the new settings.
        with writing(self._rows):
            self._rows.write_bytes(b"")
            for name in (SUMMARY_FILE, REPORT_FILE):
                (self.folder / name).unlink(missing_ok=True)
        self._write_args()
        self.journal.discard_other_runs()

    def _resume(self, run: RunFolder) -> None:
        if run.digests:
            check_same_run(run.args, self._args, self.folder)
        self._args |= {name: run.args[name] for name in (*LEARNT, "run_id") if name in run.args}
        self.journal.drop_links()
        for task in self.journal.tasks():
            if not (start := task.start) or run.has_outcome_of(start):
                task.discard()
        self.digests, self._is_resumed = run.digests, True
        self.num_lines = run.num_lines
        with writing(self._rows), self._rows.open("r+b") as file:
            file.truncate(run.sound_bytes)
            file.seek(max(run.sound_bytes - 1, 0))
            if file.read(1) not in (b"\n", b""):
                file.write(b"\n")

    def _write_args(self) -> None:
        write_args(self.folder, self._args)
        self._is_started = True
