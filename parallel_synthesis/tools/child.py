"""Running a child process within limits, and leaving nothing of it behind."""

import asyncio
import os
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_CHECK_EVERY_SEC = 0.1
_DRAIN_SEC = 1.0


@dataclass(frozen=True)
class Limits:
    seconds: float
    output_bytes: int
    """Of more than this, the start and the end are kept."""
    memory_bytes: int = 4 * 2**30
    processes: int = 64
    disk_bytes: int = 2**30
    files: int = 10_000


@dataclass(frozen=True)
class Ended:
    output: bytes
    exit_code: int
    stopped_for: str | None
    """The limit that it ran into."""


async def run_child(
    command: Sequence[str],
    limits: Limits,
    *,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    writes_to: Sequence[Path] = (),
) -> Ended:
    transport, collector = await asyncio.get_running_loop().subprocess_exec(
        lambda: _Collector(limits.output_bytes),
        *command,
        stderr=asyncio.subprocess.STDOUT,
        env=env,
        cwd=cwd,
        start_new_session=True,
    )
    try:
        feed = transport.get_pipe_transport(0)
        assert isinstance(feed, asyncio.WriteTransport)
        feed.write(stdin)
        feed.write_eof()
        stopped_for = await _watch(transport.get_pid(), collector.exited, limits, writes_to)
    finally:
        _kill(transport.get_pid(), alive=not collector.exited.done())
        try:
            await collector.exited
            await asyncio.wait([collector.drained], timeout=_DRAIN_SEC)
        finally:
            transport.close()
    return Ended(collector.output(), transport.get_returncode() or 0, stopped_for)


class _Collector(asyncio.SubprocessProtocol):
    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0
        self.exited: asyncio.Future[None] = asyncio.Future()
        self.drained: asyncio.Future[None] = asyncio.Future()

    def pipe_data_received(self, fd: int, data: bytes | bytearray) -> None:
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        excess = max(len(self._tail) - self._half, 0)
        self._dropped += excess
        del self._tail[:excess]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.drained.set_result(None)

    def process_exited(self) -> None:
        if not self.exited.done():
            self.exited.set_result(None)

    def output(self) -> bytes:
        gap = f"\n[{self._dropped} bytes of output are left out here]\n".encode() if self._dropped else b""
        return bytes(self._head + gap + self._tail)


async def _watch(pid: int, exited: asyncio.Future[None], limits: Limits, folders: Sequence[Path]) -> str | None:
    """Kernel limits hold for one process or one file, and not for root; totals have to be watched."""
    deadline = time.monotonic() + limits.seconds
    while not exited.done():
        if time.monotonic() >= deadline:
            return f"timed out after {limits.seconds:g} s"
        await asyncio.wait([exited], timeout=_CHECK_EVERY_SEC)
        if not exited.done() and (excess := _process_excess(pid, limits) or _disk_excess(folders, limits)):
            return excess
    return _disk_excess(folders, limits)


def _family(pid: int) -> list[psutil.Process]:
    try:
        parent = psutil.Process(pid)
        return [parent, *parent.children(recursive=True)]
    except psutil.Error:
        return []


def _process_excess(pid: int, limits: Limits) -> str | None:
    family = _family(pid)
    if len(family) > limits.processes:
        return f"started more than {limits.processes} processes"
    memory = 0
    for process in family:
        with suppress(psutil.Error):
            memory += process.memory_info().rss
    return f"used more than {limits.memory_bytes >> 20} MB of memory" if memory > limits.memory_bytes else None


def _disk_excess(folders: Sequence[Path], limits: Limits) -> str | None:
    size = files = 0
    for folder in folders:
        for parent, subfolders, names in os.walk(folder):
            files += len(subfolders) + len(names)
            if files > limits.files:
                return f"made more than {limits.files} files"
            for name in names:
                with suppress(OSError):
                    size += Path(parent, name).lstat().st_size
    return f"wrote more than {limits.disk_bytes >> 20} MB to disk" if size > limits.disk_bytes else None


def _kill(pid: int, *, alive: bool) -> None:
    # The family first, while it can still be traced; then the group, for what the child left behind.
    for process in _family(pid)[1:] if alive else []:
        with suppress(psutil.Error):
            process.kill()
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
