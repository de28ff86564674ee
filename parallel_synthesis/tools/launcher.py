"""Runs the model's code, read from standard input. Its source is handed to a bare interpreter."""

import ast
import linecache
import resource
import site
import sys
import traceback

FILE_NAME = "<code>"


def main() -> None:
    memory_bytes, file_bytes = map(int, sys.argv[1:3])
    sys.path += ["", *sys.argv[3:]]
    del sys.argv[1:]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    site.setquit()
    source = sys.stdin.read()
    linecache.cache[FILE_NAME] = (len(source), None, source.splitlines(keepends=True), FILE_NAME)
    # A module of its own, so that pickle and multiprocessing find what the code defines.
    module = sys.modules["__main__"] = type(sys)("__main__")
    try:
        tree = ast.parse(source, FILE_NAME)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, FILE_NAME, "exec"), vars(module))
        if isinstance(last, ast.Expr):
            value = eval(compile(ast.Expression(last.value), FILE_NAME, "eval"), vars(module))
            if value is not None:
                print(value)
    except Exception as error:
        frames = None if isinstance(error, SyntaxError) else error.__traceback__
        traceback.print_exception(type(error), error, frames and frames.tb_next)
        sys.exit(1)


if __name__ == "__main__":
    main()
