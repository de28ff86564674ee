"""Makes child processes die with the run, even when the run is killed and cannot stop them itself.

A small process is told of each child through a pipe. When the run dies the pipe closes, and it kills them.
"""

import atexit
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

_LOOK_EVERY_SEC = 0.5


@contextmanager
def guarding_group(group: int) -> Iterator[None]:
    _tell("group", group)
    try:
        yield
    finally:
        _tell("forget", group)


@contextmanager
def guarding_new_children() -> Iterator[None]:
    """For a library that starts processes of its own inside the block. They stay guarded after it."""
    start_guardian()
    known, is_done = set(psutil.Process().children(recursive=True)), threading.Event()

    def look() -> None:
        for child in set(psutil.Process().children(recursive=True)) - known:
            known.add(child)
            with suppress(psutil.Error):
                # That one removes shared memory once the others are gone, and then ends by itself.
                if "resource_tracker" not in " ".join(child.cmdline()):
                    _tell("process", child.pid)

    def keep_looking() -> None:
        while not is_done.wait(_LOOK_EVERY_SEC):
            look()

    threading.Thread(target=keep_looking, daemon=True).start()
    try:
        yield
    finally:
        is_done.set()
        look()


@cache
def start_guardian() -> subprocess.Popen[bytes]:
    guardian = subprocess.Popen(
        [sys.executable, "-I", "-S", str(Path(__file__).with_name("guardian_process.py"))],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={},
        start_new_session=True,  # so that a signal to the run's whole group spares it
    )
    atexit.register(_dismiss, guardian)
    return guardian


def _dismiss(guardian: subprocess.Popen[bytes]) -> None:
    with suppress(subprocess.TimeoutExpired):  # a forked process may still hold the pipe open
        guardian.communicate(timeout=2)


def _tell(order: str, number: int) -> None:
    pipe = start_guardian().stdin
    with suppress(OSError, ValueError):  # everything else works without it
        if pipe:
            pipe.write(f"{order} {number}\n".encode())
