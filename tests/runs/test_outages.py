"""A failure of a service, or of ours, is never stored as the model's wrong answer. Real processes, against loopback."""

import json
import signal
import threading
import time
from collections import Counter
from contextlib import suppress
from itertools import count

import psutil
import pytest

from tests.support.commands import (
    incomplete,
    read_json,
    read_rows,
    refusal,
    run,
    server_flags,
    start,
    succeeded,
    wait_until,
    write_tasks,
)
from tests.support.servers import Response, call, is_synthesizer, scripted, serve, turn_of

pytestmark = pytest.mark.slow

PROGRAM = "parallel-synthesis"
ANSWER = "<answer>7</answer>"
BUSY = Response({"error": "overloaded"}, 503, {"Retry-After": "0.01"})


def asks(body, number):
    return f"Number {number}?" in body["messages"][1]["content"]


def python_then_answer(body):
    return ANSWER if turn_of(body) else call("PythonInterpreter", code="7")


@pytest.fixture
def command(tmp_path):
    def make(chat, *more, tasks=1, method="baseline", file_name=""):
        rows = [
            {"task_id": f"t{n}", "Question": f"Number {n}?", "Final answer": "7", "file_name": file_name}
            for n in range(tasks)
        ]
        flags = ["--tasks", write_tasks(tmp_path / "t.jsonl", rows), "--method", method, "--output_dir", "out"]
        return [PROGRAM, "run", *server_flags(chat), *flags, *more]

    return make


@pytest.fixture
def rows(tmp_path):
    return lambda: {row["task_id"]: row for row in read_rows(tmp_path / "out")}


def serper_env(serper, rate=1e6):
    return {"SERPER_URL": serper.url, "SERPER_KEY_ID": "not-a-real-key", "SERPER_REQUESTS_PER_SECOND": str(rate)}


def are_gone(processes):
    def lives(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != "zombie"

    deadline = time.monotonic() + 20
    while any(map(lives, processes)) and time.monotonic() < deadline:
        time.sleep(0.02)
    return not any(map(lives, processes))


def test_losing_all_workers_is_an_error_and_losing_some_is_marked(server, command, rows, tmp_path):
    seeds = []

    def script(body):
        if asks(body, 2) and not is_synthesizer(body):
            seeds.append(body["seed"])
        return BUSY if not is_synthesizer(body) and (asks(body, 1) or body.get("seed") in seeds[:1]) else ANSWER

    team = {"tasks": 3, "method": "text_mas"}
    printed = incomplete(run(*command(server(scripted(script)), "--concurrency", 1, **team), cwd=tmp_path))
    assert [row["status"] for row in rows().values()] == ["answered", "error", "answered"]
    assert "HTTP 503" in rows()["t1"]["error"]
    assert [len(row["degraded"]) for row in rows().values()] == [0, 0, 1]
    assert "33.3% to 100.0%" in printed

    healthy = server(scripted(lambda _: ANSWER))
    succeeded(run(*command(healthy, **team), cwd=tmp_path))
    assert [sum(asks(request.json, number) for request in healthy.requests) for number in range(3)] == [0, 4, 2]
    assert [(row["correct"], row["degraded"]) for row in rows().values()] == [(True, [])] * 3


def test_a_restart_is_waited_out_and_status_shows_it(command, rows, tmp_path):
    def first_life(body):
        return call("PythonInterpreter", code="import time; time.sleep(1)")

    with serve(scripted(first_life)) as chat:
        process = start(*command(chat, "--max_tool_steps", 99), cwd=tmp_path)
        wait_until(lambda: len(chat.requests) > 1, process)
    assert "All agents wait for it, for up to 600 s" in process.stderr.readline()
    status = succeeded(run(PROGRAM, "status", "out", cwd=tmp_path))
    assert "0 of 1 done, 1 running, 0 waiting" in status
    assert "No server answers" in status
    assert "waiting for the server" in status
    with serve(scripted(lambda _: ANSWER), port=chat.server_port) as again:
        assert "The server is back" in process.communicate(timeout=60)[1]
    assert (process.returncode, rows()["t0"]["correct"]) == (0, True)
    assert turn_of(again.requests[0].json) > 0  # the turns that were paid for are kept
    assert "finished" in succeeded(run(PROGRAM, "status", "out", cwd=tmp_path))


def test_a_server_that_never_answered_fails_at_once(command, tmp_path):
    with serve(None) as gone:
        pass
    assert "No server answers" in refusal(run(*command(gone), cwd=tmp_path))


@pytest.mark.parametrize("failure", [Response({}, 429, {"Retry-After": "180"}), Response({}, 503)], ids=["429", "503"])
def test_all_agents_pause_together_and_no_task_fails(server, command, rows, tmp_path, failure):
    numbers, refused = count(), []

    def script(body):
        if next(numbers) < 12 or (refused and time.monotonic() > refused[0] + 4):
            return ANSWER
        refused.append(time.monotonic())
        return failure

    succeeded(run(*command(server(scripted(script)), "--concurrency", 4, tasks=8, method="text_mas"), cwd=tmp_path))
    assert [(row["correct"], row["degraded"]) for row in rows().values()] == [(True, [])] * 8
    assert len(refused) < 60  # twelve agents that each kept trying would send far more


def test_failed_queries_are_counted_and_their_tasks_can_be_redone(server, command, rows, tmp_path):
    def script(body):
        return ANSWER if turn_of(body) else call("search", query=["tides", "lost" if asks(body, 1) else "found"])

    chat = server(scripted(script))
    flaky = server(lambda request: Response({}, 503) if b"lost" in request.body else {"organic": [{"title": "7"}]})
    printed = incomplete(run(*command(chat, tasks=2), cwd=tmp_path, env=serper_env(flaky)))
    assert "1 of 4 search queries failed" in printed
    assert (rows()["t0"]["degraded"], len(rows()["t1"]["degraded"])) == ([], 1)
    assert read_json(tmp_path / "out/summary.json")["failed_searches"] == 1
    succeeded(run(PROGRAM, "report", "--run_dir", "out", cwd=tmp_path))
    assert "1 of 4 search queries failed" in (tmp_path / "out/toolcall_analysis.html").read_text()

    healthy = server(lambda _: {"organic": [{"title": "7"}]})
    succeeded(run(*command(chat, tasks=2), cwd=tmp_path, env=serper_env(healthy)))
    assert (read_json(tmp_path / "out/summary.json")["degraded"], rows()["t1"]["attempt"]) == (0, 2)


def test_a_task_that_times_out_keeps_its_transcript_and_its_totals(server, command, rows, tmp_path):
    released = threading.Event()
    chat = server(scripted(lambda body: (not turn_of(body) or released.wait(60)) and python_then_answer(body)))
    run(*command(chat, "--task_timeout", 4), cwd=tmp_path)
    released.set()
    (agent,) = rows()["t0"]["agents"]
    assert (rows()["t0"]["status"], agent["ending"], agent["tool_calls"][0]["result"]) == ("error", "error", "7")
    summary = read_json(tmp_path / "out/summary.json")
    assert (summary["tokens"]["output"] > 0, summary["tools"]["PythonInterpreter"]["calls"]) == (True, 1)


@pytest.mark.parametrize("method", ["baseline", "text_mas"])
def test_near_the_deadline_agents_are_asked_and_their_queued_searches_are_cancelled(
    server, command, rows, tmp_path, method
):
    def script(body):
        if is_synthesizer(body) or "no more tools" in body["messages"][-1]["content"]:
            return ANSWER
        if asks(body, 1):
            return ANSWER if turn_of(body) else call("search", query="next task")
        return "".join(call("search", query=[f"{body['seed']} {n} {m}" for m in range(10)]) for n in range(9))

    serper = server(lambda _: {"organic": []})
    flags = command(server(scripted(script)), "--task_timeout", 6, "--concurrency", 1, tasks=2, method=method)
    succeeded(run(*flags, cwd=tmp_path, env=serper_env(serper, rate=2)))
    first, second = rows().values()
    assert (first["correct"], first["agents"][0]["ending"], first["degraded"]) == (True, "out_of_time", [])
    assert (second["agents"][0]["tool_calls"][0]["ok"], serper.requests[-1].json["q"]) == (True, "next task")
    assert len(serper.requests) < 15


@pytest.mark.parametrize("signals", [[signal.SIGTERM], [signal.SIGINT] * 3], ids=["SIGTERM", "SIGINTs"])
def test_a_signal_among_starting_calls_ends_in_one_line_a_summary_and_no_process(server, command, tmp_path, signals):
    chat = server(scripted(lambda _: call("PythonInterpreter", code="pass") * 8))
    with start(*command(chat, "--max_tool_steps", 999, tasks=4), cwd=tmp_path) as process:
        wait_until(lambda: len(chat.requests) > 4, process)
        children = psutil.Process(process.pid).children(recursive=True)
        for number in signals:
            process.send_signal(number)
            time.sleep(0.003)
        (line,) = process.communicate(timeout=60)[1].splitlines()
    assert (process.returncode, line.startswith("Interrupted.")) == (130, True)
    assert (tmp_path / "out/summary.json").exists()
    assert are_gone(children)


@pytest.mark.parametrize("tool", ["parse_file", "PythonInterpreter"])
def test_children_die_with_a_killed_run_and_a_resume_clears_up(server, command, rows, tmp_path, tool):
    (tmp_path / "tmp").mkdir()
    (tmp_path / "a.txt").write_text("7")
    arguments = {"files": ["a.txt"]} if tool == "parse_file" else {"code": "import time; time.sleep(2)"}
    chat = server(scripted(lambda body: ANSWER if turn_of(body) else call(tool, **arguments)))
    flags, env = command(chat, "--python_sandbox", "none", file_name="a.txt"), {"TMPDIR": str(tmp_path / "tmp")}

    def working():
        with suppress(psutil.Error):
            children = psutil.Process(process.pid).children()
            return [child for child in children if {"-P", "-B"} & set(child.cmdline())]

    with start(*flags, cwd=tmp_path, env=env) as process:
        found = []
        wait_until(lambda: found.extend(working() or ()) or found, process)
        found[0].suspend()  # so that it cannot end by itself
        time.sleep(0.2)
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert are_gone(children)
    assert list((tmp_path / "tmp").iterdir())
    succeeded(run(*flags, cwd=tmp_path, env=env))
    assert (rows()["t0"]["correct"], len(chat.requests)) == (True, 2)
    assert not list((tmp_path / "tmp").iterdir())
    assert not (tmp_path / "out/journal").exists()


def test_a_resume_repeats_no_reply_or_call_and_finds_the_agents_files(server, command, rows, tmp_path):
    released = threading.Event()

    def script(body):
        steps = ["open('n', 'a').write('7')", "print(open('n').read())"]
        if turn_of(body) == 1:
            released.wait(60)
        if turn_of(body) < 2:
            return call("PythonInterpreter", code=steps[turn_of(body)])
        return f"<answer>{body['messages'][-1]['content'].partition('If this settles')[0]}</answer>"

    chat = server(scripted(script))
    with start(*command(chat, "--print_intermediate"), cwd=tmp_path) as process:
        assert any("t0 Agent is told: 1" in line for line in process.stdout)  # printed before the task has ended
        wait_until(lambda: len(chat.requests) == 2, process)
        (status,) = json.loads(succeeded(run(PROGRAM, "status", "out", "--json", cwd=tmp_path)))
        process.kill()
    assert (status["is_running"], status["unfinished"][0]["agents"][0]["doing"]) == (True, "generating")
    assert "stopped" in succeeded(run(PROGRAM, "status", "out", cwd=tmp_path))
    (journal,) = (tmp_path / "out/journal").glob("*/*.jsonl")
    with journal.open("ab") as file:
        file.write(b'{"type": "replied", "torn \xc3')

    # A command with a slip in it loses nothing.
    mistaken = run(*command(server(lambda _: Response({}, 401)), "--temperature", 0.1), cwd=tmp_path)
    assert "temperature was 0.6" in refusal(mistaken)
    released.set()
    assert "1 of them begun" in succeeded(run(*command(chat), cwd=tmp_path))
    assert Counter(turn_of(request.json) for request in chat.requests) == {0: 1, 1: 2, 2: 1}
    assert rows()["t0"]["prediction"].endswith("Files are kept.]\n7")


@pytest.mark.vllm
@pytest.mark.parametrize("when", ["killed at work", "stopped while it loads"])
def test_vllms_processes_end_with_the_run(tiny_model, tmp_path, when):
    def has_engine():
        with suppress(psutil.Error):
            return any("VLLM" in child.name() for child in psutil.Process(process.pid).children())

    flags = ["--demo", "--model_name", tiny_model, "--engine", "vllm", "--output_dir", "out"]
    with start(PROGRAM, "run", *flags, "--disable_python_interpreter", cwd=tmp_path) as process:
        wait_until(has_engine, process)
        if when == "killed at work":
            wait_until(lambda: any(tmp_path.glob("out/journal/*/*.jsonl")), process)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGKILL if when == "killed at work" else signal.SIGTERM)
        process.communicate(timeout=600)
    assert are_gone(children)
