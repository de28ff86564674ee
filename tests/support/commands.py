"""The installed commands, as real processes."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from parallel_synthesis.cli import run as cli
from parallel_synthesis.cli.flags import parse_given
from parallel_synthesis.spec.run import RunSettings
from tests.support.forked import can_fork, run_forked

EXAMPLES = Path(__file__).parents[2] / "examples"


def argv(program, *args):
    return [str(Path(sys.executable).with_name(program)), *map(str, args)]


def run(program, *args, cwd, env=None):
    words, env = argv(program, *args), os.environ | (env or {})
    if can_fork(words, env):
        return run_forked(words, cwd, env, timeout=600)
    return subprocess.run(words, cwd=cwd, env=env, capture_output=True, text=True, timeout=600)


def execute(*args):
    """`run` or `replay` in this process, which spares the start of another."""
    return cli.execute(parse_given(RunSettings, "run", list(map(str, args)), "", without=("limits",)))


def start(program, *args, cwd, env=None, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(argv(program, *args), cwd=cwd, env=os.environ | (env or {}), **pipes, **options)


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)


def succeeded(process):
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def incomplete(process):
    """The output of a command that left some rows unscored."""
    assert process.returncode == 3, process.stdout + process.stderr
    return process.stdout


def refusal(process):
    """The one line of a command that refused its input."""
    assert process.returncode not in (0, None), process.stdout
    (line,) = [line for line in process.stderr.splitlines() if not line.startswith("warning: ")]
    return line


def server_flags(server):
    return ["--engine", "openai", "--base_url", f"{server.url}/v1", "--model_name", "scripted"]


def read_rows(folder):
    return [json.loads(line) for line in (folder / "preds.jsonl").read_bytes().splitlines()]


def read_json(path):
    return json.loads(path.read_text())


def write_tasks(path, tasks):
    path.write_text("".join(json.dumps(task) + "\n" for task in tasks))
    return path
