"""A run under seeded kills, outages, rate limits and timeouts, resumed until it is done."""

import hashlib
import json
import random
import signal
import threading
import time
from collections import Counter
from dataclasses import dataclass, field

from tests.support.commands import read_rows, run, server_flags, start, succeeded, write_tasks
from tests.support.servers import Response, call, is_synthesizer, scripted, serve, turn_of

_FAILURES = {"outage": Response({}, 503), "rate limit": Response({}, 429, {"Retry-After": "180"})}
_SIGNALS = {"SIGKILL": signal.SIGKILL, "SIGTERM": signal.SIGTERM}
_FAULTS = (*_FAILURES, *_SIGNALS, "SIGKILL", "search outage", "timeout")
CONCURRENCY, WORKERS = 4, 3


def _digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def _model(body):
    """Every reply depends on all that the agent has seen, so any lost or doubled turn changes the answer."""
    seen = _digest([body["messages"], body.get("seed")])
    if is_synthesizer(body) or turn_of(body) >= 1 + body.get("seed", 0) % 3:
        return f"<answer>{seen}</answer>"
    return "Let me think." if seen[0] == "0" else call("search", query=seen) + call("search", query=seen[::-1])


@dataclass
class Weather:
    """Decides by the number of replies served when the next fault comes, and which."""

    seed: int
    mean_gap: int
    faults: Counter = field(default_factory=Counter)
    replies: Counter = field(default_factory=Counter)
    process: object = None

    def __post_init__(self):
        self._random, self._lock = random.Random(self.seed), threading.Lock()
        self._until, self._deck, self._countdown = Counter(), [], self.mean_gap

    def chat(self, body):
        if "Question" not in body["messages"][1]["content"]:  # the probe that tells an outage from one bad request
            return self._failure() or "Yes."
        with self._lock:
            if failure := self._failure():
                return failure
            fault = self._next_fault()
            self.replies[_digest(body)] += 1
        time.sleep(60 if fault == "timeout" else 0.01)
        return _model(body)

    def search(self, request):
        # 501 is not retried, so that a short outage is enough to lose a query.
        is_down = time.monotonic() < self._until["search outage"]
        return Response({}, 501) if is_down else {"organic": [{"title": _digest(request.json)}]}

    def _failure(self):
        return next((failure for name, failure in _FAILURES.items() if time.monotonic() < self._until[name]), None)

    def _next_fault(self):
        self._countdown -= 1
        if not self.mean_gap or self._countdown > 0:
            return None
        self._countdown = self._random.randint(1, 2 * self.mean_gap)
        self._deck = self._deck or self._random.sample(_FAULTS, len(_FAULTS))
        fault = self._deck.pop()
        self.faults[fault] += 1
        self._until[fault] = time.monotonic() + self._random.uniform(0.1, 0.2 if fault == "search outage" else 1.5)
        if fault in _SIGNALS:
            self.process.send_signal(_SIGNALS[fault])
        return fault


@dataclass(frozen=True)
class Aftermath:
    answers: list
    """Each row's task, its prediction, and its agents' transcripts, in the order of the tasks."""
    replies: Counter
    faults: Counter
    commands: int


def run_through(folder, num_tasks, weather, timeout_sec=10):
    folder.mkdir(parents=True)
    write_tasks(folder / "t.jsonl", [{"task_id": f"t{n:03}", "Question": f"Number {n}?"} for n in range(num_tasks)])
    with serve(scripted(weather.chat)) as chat, serve(weather.search) as serper:
        flags = ["run", *server_flags(chat), "--tasks", "t.jsonl", "--method", "text_mas", "--output_dir", "out"]
        flags += ["--disable_python_interpreter", "--concurrency", CONCURRENCY, "--date", "2031-03-09"]
        flags += ["--task_timeout", timeout_sec]
        env = {"SERPER_URL": serper.url, "SERPER_KEY_ID": "not-a-real-key", "SERPER_REQUESTS_PER_SECOND": "1e6"}
        for commands in range(1, 10 * num_tasks):  # noqa: B007 (the count is reported)
            with start("parallel-synthesis", *flags, cwd=folder, env=env) as weather.process:
                _, errors = weather.process.communicate()
            assert "Traceback" not in errors, errors
            if weather.process.returncode == 0:
                break
        assert "finished" in succeeded(run("parallel-synthesis", "status", "out", cwd=folder))
    assert not (folder / "out/journal").exists()
    rows = sorted(read_rows(folder / "out"), key=lambda row: row["task_id"])
    answers = [(row["task_id"], row["prediction"], [agent["messages"] for agent in row["agents"]]) for row in rows]
    return Aftermath(answers, weather.replies, weather.faults, commands)
