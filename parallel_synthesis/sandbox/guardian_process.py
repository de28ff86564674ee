"""The guardian's own program; `guardian.py` starts it. It imports nothing of ours, so that it stays small."""

import os
import signal
import sys
from contextlib import suppress


def main() -> None:
    groups: set[int] = set()
    processes: list[int] = []
    for line in sys.stdin:  # ends when the run does
        order, number = line.split()
        if order == "process":
            with suppress(OSError, AttributeError):  # a descriptor stays true to its process when the number is reused
                processes.append(os.pidfd_open(int(number)))
        elif order == "group":
            groups.add(int(number))
        else:
            groups.discard(int(number))
    for group in groups:
        with suppress(OSError):
            os.killpg(group, signal.SIGKILL)
    for process in processes:
        with suppress(OSError):
            signal.pidfd_send_signal(process, signal.SIGKILL)


if __name__ == "__main__":
    main()
