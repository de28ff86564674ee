"""Writing a run folder, so that a kill at any moment loses no finished row."""

import fcntl
import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from parallel_synthesis.errors import UserError
from parallel_synthesis.records import Row
from parallel_synthesis.runs.digest import Digest
from parallel_synthesis.runs.folder import ARGS_FILE, REPORT_FILE, ROWS_FILE, SUMMARY_FILE, RunFolder
from parallel_synthesis.runs.run_args import LEARNT, RunArgs, check_same_run
from parallel_synthesis.runs.summary import RunLabel, Summary, summarize

log = logging.getLogger(__name__)


def write_whole(path: Path, chunks: Iterable[bytes]) -> None:
    """The file is the old one or the new one, never a part of either."""
    draft = path.with_name(f".{path.name}.tmp")
    try:
        with writing(path), draft.open("wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
            draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error


def lock_folder(folder: Path) -> IO[str]:
    """Held until the file is closed. The kernel drops it with the process, so a kill leaves none behind."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("w")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        raise UserError(f"Another process is writing to {folder}.") from None
    except OSError as error:  # some cluster file systems have no locks
        log.warning(
            "%s cannot be locked (%s), so make sure that only this process writes to it.", folder, error.strerror
        )
    return lock


class RunStore:
    def __init__(self, folder: Path, args: RunArgs, *, overwrite: bool) -> None:
        self.folder = folder
        self.label = RunLabel.model_validate(args)
        self.digests: dict[str, Digest] = {}
        self._args = args
        self._rows = folder / ROWS_FILE
        self._has_stale_rows = False
        self._is_resumed = False
        self._is_started = False
        self._lock = lock_folder(folder)
        if not (self._rows.exists() and self._rows.stat().st_size):
            self._start_afresh()
        elif not overwrite:
            self._resume(RunFolder(folder))

    def carry_on(self) -> None:
        """Once the rows found are known to belong to this run."""
        if self._is_resumed and not self._is_started:
            self._write_args()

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
        self._has_stale_rows |= row.task_id in self.digests
        self.digests[row.task_id] = Digest.of(row)

    def summary(self) -> Summary:
        return summarize(list(self.digests.values()), self.label)

    def close(self) -> None:
        with self._lock:
            if not self._is_started:
                return
            write_whole(self.folder / SUMMARY_FILE, [self.summary().model_dump_json(indent=2).encode(), b"\n"])
            if self._has_stale_rows:
                run = RunFolder(self.folder)
                write_whole(self._rows, map(run.line, run.offsets))

    def _start_afresh(self) -> None:
        # The old rows go first, so that they never stand beside the new settings.
        with writing(self._rows):
            self._rows.write_bytes(b"")
            for name in (SUMMARY_FILE, REPORT_FILE):
                (self.folder / name).unlink(missing_ok=True)
        self._write_args()

    def _resume(self, run: RunFolder) -> None:
        if run.digests:
            check_same_run(run.args, self._args, self.folder)
            self._args = self._args | {name: run.args[name] for name in LEARNT if name in run.args}
        self.digests, self._is_resumed = run.digests, True
        self._has_stale_rows = run.num_lines > len(run.digests)
        with writing(self._rows), self._rows.open("r+b") as file:
            file.truncate(run.sound_bytes)
            file.seek(max(run.sound_bytes - 1, 0))
            if file.read(1) not in (b"\n", b""):
                file.write(b"\n")

    def _write_args(self) -> None:
        write_whole(self.folder / ARGS_FILE, [json.dumps(self._args, indent=2).encode(), b"\n"])
        self._is_started = True
