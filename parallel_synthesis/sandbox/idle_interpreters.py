"""The interpreters that wait for their agent's next call, bounded in number and memory."""

import asyncio
import math

import psutil

from parallel_synthesis.sandbox.interpreter import Interpreter

_CHECK_EVERY_SEC = 1.0


class IdleInterpreters:
    def __init__(self, most: int | None, most_megabytes: int | None) -> None:
        self._most = most or math.inf
        self._most_bytes = most_megabytes * 2**20 if most_megabytes else psutil.virtual_memory().total // 2
        self._waiting: list[Interpreter] = []
        """The one that has waited longest is first."""
        self._next_check: asyncio.TimerHandle | None = None

    def add(self, interpreter: Interpreter) -> None:
        """Those that have waited longest are closed to make room."""
        self._waiting = waiting = [each for each in (*self._waiting, interpreter) if each.is_alive]
        while len(waiting) > self._most or sum(each.idle_bytes for each in waiting) > self._most_bytes:
            waiting[0].gave_way = True
            waiting.pop(0).close()
        self._next_check = self._next_check or asyncio.get_running_loop().call_later(_CHECK_EVERY_SEC, self._check)

    def remove(self, interpreter: Interpreter) -> None:
        self._waiting = [each for each in self._waiting if each is not interpreter]
        if not self._waiting and self._next_check:
            self._next_check.cancel()
            self._next_check = None

    def _check(self) -> None:
        """No limit is watched between calls, so an interpreter that wakes itself, or has a new child, is closed."""
        processes = [each.info for each in psutil.process_iter(["pid", "ppid", "status"])]
        parents = {each["pid"]: each["ppid"] for each in processes if each["status"] != psutil.STATUS_ZOMBIE}
        for interpreter in self._waiting:
            own = interpreter.own_pids
            if interpreter.has_stirred or any(parent in own and pid not in own for pid, parent in parents.items()):
                interpreter.close()
        self._waiting = [each for each in self._waiting if each.is_alive]
        loop = asyncio.get_running_loop()
        self._next_check = loop.call_later(_CHECK_EVERY_SEC, self._check) if self._waiting else None
