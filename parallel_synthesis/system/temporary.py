"""Temporary folders that even a killed process does not leave behind for good.

They lie in one folder, which the process keeps locked. The next process removes any such folder whose lock is free.
"""

import atexit
import fcntl
import os
import tempfile
import weakref
from contextlib import suppress
from functools import cache
from pathlib import Path

from parallel_synthesis.system.trees import remove_tree

_PREFIX = "parallel-synthesis-pid-"


class TemporaryFolder:
    """As `tempfile.TemporaryDirectory`, for a folder in which untrusted code may leave anything."""

    def __init__(self, parent: Path) -> None:
        self.name = tempfile.mkdtemp(dir=parent)
        self.cleanup = weakref.finalize(self, remove_tree, Path(self.name))

    def __enter__(self) -> str:
        return self.name

    def __exit__(self, *_: object) -> None:
        self.cleanup()


def temporary_folder() -> TemporaryFolder:
    return TemporaryFolder(_own_folder())


@cache
def _own_folder() -> Path:
    _remove_abandoned()
    # It gets its name only once it is locked, or another process could take it for abandoned.
    draft = Path(tempfile.mkdtemp())
    with suppress(OSError):
        fcntl.flock(os.open(draft, os.O_RDONLY), fcntl.LOCK_EX)
    folder = draft.rename(draft.with_name(f"{_PREFIX}{os.getpid()}-{draft.name}"))
    atexit.register(remove_tree, folder)
    return folder


def _remove_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                if os.fstat(descriptor).st_uid == os.getuid():
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove_tree(folder)
            finally:
                os.close(descriptor)
