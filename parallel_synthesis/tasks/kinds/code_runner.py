"""Runs a solution and then its tests, read as JSON from standard input. Its source is handed to a bare interpreter."""

import json
import os
import resource
import site
import sys


def main() -> None:
    job = json.load(sys.stdin)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # or the program could read the job again
    sys.path += job["libraries"]
    site.setquit()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (job["cpu_sec"], job["cpu_sec"] + 1))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (job["memory_bytes"], job["memory_bytes"]))
    # What the program prints goes nowhere, so that only our own words come back.
    report, write, leave = os.dup(1), os.write, os._exit
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    write(report, job["started"].encode())
    # Not __main__, so that a demonstration at the end of the solution does not run.
    module = sys.modules["solution"] = type(sys)("solution")
    try:
        for source in job["sources"]:
            exec(source, vars(module))
    except SystemExit:
        pass
    except BaseException as error:
        write(report, f"{type(error).__name__}: {error}".removesuffix(": ").encode(errors="replace")[:500])
    else:
        write(report, job["passed"].encode())
    leave(0)


if __name__ == "__main__":
    main()
