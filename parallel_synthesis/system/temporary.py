"""Temporary folders that even a killed process does not leave behind for good.

They lie in one folder, which the process keeps locked. The next process removes any such folder whose lock is free.
"""

import atexit
import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

_PREFIX = "parallel-synthesis-pid-"


def temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(dir=_own_folder(), ignore_cleanup_errors=True)


@cache
def _own_folder() -> Path:
    _remove_abandoned()
    # It gets its name only once it is locked, or another process could take it for abandoned.
    draft = Path(tempfile.mkdtemp())
    with suppress(OSError):
        fcntl.flock(os.open(draft, os.O_RDONLY), fcntl.LOCK_EX)
    folder = draft.rename(draft.with_name(f"{_PREFIX}{os.getpid()}-{draft.name}"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _remove_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                if os.fstat(descriptor).st_uid == os.getuid():
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder, ignore_errors=True)
            finally:
                os.close(descriptor)
