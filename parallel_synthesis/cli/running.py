"""Driving a run from the terminal: how it is stopped, and how to go on."""

import asyncio
import os
import shlex
import shutil
import signal
import sys
import time
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from parallel_synthesis.errors import Stopped, UserError

# A cluster's scheduler warns with SIGTERM, which then does what Ctrl-C does.
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_IMPATIENT_AFTER_SEC = 2


def run_resumably(run: Coroutine[Any, Any, object]) -> None:
    try:
        asyncio.run(_until_signalled(run))
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    except Stopped as stop:
        words = [Path(sys.argv[0]).name if _on_path() else sys.argv[0], *sys.argv[1:]]
        # Until this run has begun to write, --overwrite still has its work to do.
        command = shlex.join(word for word in words if word != "--overwrite" or not stop.has_begun)
        advice = f"{stop.rows_kept} rows are kept. To carry on: {command}"
        if stop.cause:
            raise UserError(f"{stop.cause} {advice}") from stop
        print(f"Interrupted. {advice}", file=sys.stderr)
        sys.exit(130)


async def _until_signalled(run: Coroutine[Any, Any, object]) -> None:
    """The first signal cancels the run, which then cleans up. Only one that comes well after it cuts that short."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task
    first_at: float | None = None

    def stop(*_: object) -> None:
        nonlocal first_at
        if first_at is None:
            first_at = time.monotonic()
            loop.call_soon_threadsafe(task.cancel)
        elif time.monotonic() - first_at > _IMPATIENT_AFTER_SEC:  # as while a large model loads
            os.write(sys.stderr.fileno(), b"Interrupted. The same command, less any --overwrite, carries on.\n")
            os._exit(130)

    for number in _SIGNALS:
        signal.signal(number, stop)
    try:
        await run
    finally:
        first_at = first_at or time.monotonic()  # there is nothing left to cancel


def _on_path() -> bool:
    return shutil.which(Path(sys.argv[0]).name) == sys.argv[0]
