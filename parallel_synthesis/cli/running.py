"""Driving a run from the terminal: how it is stopped, and how to go on."""

import asyncio
import shlex
import shutil
import signal
import sys
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from parallel_synthesis.errors import Stopped, UserError


def run_resumably(run: Coroutine[Any, Any, object]) -> None:
    # A cluster's scheduler warns with SIGTERM, which then does what Ctrl-C does.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        asyncio.run(run)
    except Stopped as stop:
        words = [Path(sys.argv[0]).name if _on_path() else sys.argv[0], *sys.argv[1:]]
        # Rows written by this process are the ones to keep; with none yet, --overwrite still has its work to do.
        command = shlex.join(word for word in words if word != "--overwrite" or not stop.rows_kept)
        advice = f"{stop.rows_kept} rows are kept. To carry on: {command}"
        if stop.cause:
            raise UserError(f"{stop.cause} {advice}") from stop
        print(f"Interrupted. {advice}", file=sys.stderr)
        sys.exit(130)


def _on_path() -> bool:
    return shutil.which(Path(sys.argv[0]).name) == sys.argv[0]
