"""Runs the model's code, one piece after another in one namespace. Its source is handed to a bare interpreter.

Standard input is a socket. Each piece comes behind its length, and is answered with its exit status, as one byte.
"""

import ast
import contextlib
import importlib
import io
import itertools
import linecache
import os
import resource
import site
import sys
import traceback
import warnings
from typing import Any

LENGTH_BYTES = 8


def main() -> None:
    # Advice to programmers, which would only distract a model from its result.
    for category in (DeprecationWarning, PendingDeprecationWarning):
        warnings.simplefilter("ignore", category)
    memory_bytes, file_bytes = map(int, sys.argv[1:3])
    # The agent's folder comes last, so that a downloaded file cannot stand in for a library.
    sys.path += [*sys.argv[3:], ""]
    del sys.argv[1:]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    site.setquit()
    channel, own_pid = os.fdopen(os.dup(0), "rb"), os.getpid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # A module of its own, so that pickle and multiprocessing find what the code defines.
    module = sys.modules["__main__"] = type(sys)("__main__")
    status = 0
    for number in itertools.count(1):
        os.write(channel.fileno(), bytes([status]))  # the first says that the interpreter is ready
        if not (length := int.from_bytes(channel.read(LENGTH_BYTES))):
            return
        source = channel.read(length).decode()
        tidy_up()
        status = run(source, "<code>" if number == 1 else f"<code {number}>", vars(module))
        flush_files(vars(module))
        if os.getpid() != own_pid:  # the code has forked
            os._exit(status)


def run(source: str, file_name: str, namespace: dict[str, Any]) -> int:
    linecache.cache[file_name] = (len(source), None, source.splitlines(keepends=True), file_name)
    try:
        tree = ast.parse(source, file_name)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, file_name, "exec"), namespace)
        if isinstance(last, ast.Expr):
            value = eval(compile(ast.Expression(last.value), file_name, "eval"), namespace)
            if value is not None:
                print(value)
    except SystemExit as request:
        if isinstance(request.code, int | None):
            return (request.code or 0) % 256
        print(request.code, file=sys.stderr)
        return 1
    except BaseException as error:
        frames = None if isinstance(error, SyntaxError) else error.__traceback__
        traceback.print_exception(type(error), error, frames and frames.tb_next)
        return 1
    return 0


def tidy_up() -> None:
    """Undo what would spoil the next piece's input and output, and collect the children that were killed."""
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    sys.stdin = io.StringIO()  # exit() closes it
    importlib.invalidate_caches()
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def flush_files(namespace: dict[str, Any]) -> None:
    """Code that never closes its file still expects parse_file to find all of it."""
    for value in [sys.stdout, *namespace.values()]:
        if issubclass(type(value), io.IOBase):
            with contextlib.suppress(OSError, ValueError):
                value.flush()


if __name__ == "__main__":
    main()
