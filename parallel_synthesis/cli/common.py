"""What every command shares: .env, warnings, and one line for a mistake."""

import io
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dotenv import load_dotenv

from parallel_synthesis.errors import UserError
from parallel_synthesis.system.terminal import printable
from parallel_synthesis.system.text_files import read_text


@contextmanager
def command() -> Iterator[None]:
    """Loads .env first, since huggingface_hub reads its variables on import."""
    logger = logging.getLogger("parallel_synthesis")
    if not logger.handlers:
        logger.addHandler(_Warnings())
        logger.propagate = False
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a job's locale may be ASCII
    try:
        if Path(".env").is_file():
            load_dotenv(stream=io.StringIO(read_text(Path(".env"))), override=False)
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        if not sys.stderr.isatty():
            os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        yield
    except UserError as error:
        print(f"error: {printable(' '.join(str(error).split()))}", file=sys.stderr)
        sys.exit(error.exit_status)
    except BrokenPipeError:  # piped into head, which has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        sys.exit(130)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a live progress bar takes over the stream.
        print(f"warning: {printable(record.getMessage())}", file=sys.stderr)
