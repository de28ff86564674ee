"""What every command shares: .env, flags, and one line for a mistake."""

import difflib
import io
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar, get_type_hints

import tyro
from dotenv import load_dotenv
from tyro import _errors as flag_errors  # documented, but not exported

from parallel_synthesis.errors import UserError
from parallel_synthesis.terminal import printable
from parallel_synthesis.text_files import read_text

Settings = TypeVar("Settings")
_STYLE = (tyro.conf.OmitArgPrefixes, tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone)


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
        sys.exit(1)
    except BrokenPipeError:  # piped into head, which has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        sys.exit(130)


def parse(kind: Callable[..., Settings], prog: str, args: Sequence[str] | None = None) -> Settings:
    def refuse(event: Any) -> NoReturn:
        print(f"error: {printable(_explain(event, kind))} See {prog} --help.", file=sys.stderr)
        sys.exit(2)

    with flag_errors.on_parse_error(refuse):
        return tyro.cli(kind, prog=prog, args=args, use_underscores=True, config=_STYLE)


def given_flags(args: Sequence[str]) -> set[str]:
    return {word[2:].partition("=")[0].replace("-", "_") for word in args if word.startswith("--")}


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a live progress bar takes over the stream.
        print(f"warning: {printable(record.getMessage())}", file=sys.stderr)


def _explain(event: Any, kind: Any) -> str:
    if unknown := getattr(event, "tokens", None) or getattr(event, "unrecognized_tokens", None):
        close = difflib.get_close_matches(unknown[0], _flags(kind), n=1, cutoff=0.8)
        return f"Unknown argument {unknown[0]}." + (f" Did you mean {close[0]}?" if close else "")
    if isinstance(event, flag_errors.MissingArgs):
        return f"Missing {', '.join(_name(missing.arg) for missing in event.missing_arguments)}."
    if isinstance(event, flag_errors.InvalidChoice):
        return f"{_name(event.argument)} must be one of {', '.join(event.choices)}, not {event.value}."
    if isinstance(event, flag_errors.BadValue):
        return f"{_name(event.argument)} needs a value."
    if isinstance(event, flag_errors.InstantiationFailure):
        where = f"{_name(event.argument)}: " if event.argument else ""
        return f"{where}{' '.join(event.message.split()).rstrip('.')}."
    return "The arguments do not fit."


def _name(argument: Any) -> str:
    return argument.field.extern_name.upper() if argument.is_positional() else argument.lowered.name_or_flags[-1]


def _flags(kind: Any) -> list[str]:
    hints = get_type_hints(kind)
    return [
        flag
        for field in fields(kind)
        for flag in (_flags(hints[field.name]) if is_dataclass(hints[field.name]) else [f"--{field.name}"])
    ]
