import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from parallel_synthesis.errors import UserError
from parallel_synthesis.runs.merge import merge
from tests.support.commands import read_json, read_rows, refusal, run, server_flags, succeeded, write_tasks
from tests.support.servers import scripted, serve

TASKS = [{"task_id": f"t{n}", "Question": f"Count {n}.", "Final answer": str(n)} for n in range(5)]
FLAGS = "--method baseline --tasks tasks.jsonl --output_dir run --disable_python_interpreter".split()
JOB = Path(__file__).parents[2] / "scripts/slurm-array.sh"


@pytest.fixture(scope="module")
def answers_three():
    with serve(scripted(lambda _: "<answer>3</answer>")) as server:
        yield server


@pytest.fixture(scope="module")
def array_job(tmp_path_factory, answers_three):
    folder = tmp_path_factory.mktemp("array")
    write_tasks(folder / "tasks.jsonl", TASKS)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "SLURM_ARRAY_TASK_COUNT": "3"}
    command = [JOB, *FLAGS, *server_flags(answers_three)]
    jobs = [subprocess.Popen(command, cwd=folder, env=env | {"SLURM_ARRAY_TASK_ID": shard}) for shard in "012"]
    assert [job.wait() for job in jobs] == [0, 0, 0]
    return folder


@pytest.fixture
def folder(array_job, tmp_path):
    return shutil.copytree(array_job, tmp_path / "copy")


@pytest.mark.slow
def test_merged_shards_are_the_run_that_one_command_would_make(folder, answers_three):
    succeeded(run("parallel-synthesis", "merge", "run", cwd=folder))
    assert [row["task_id"] for row in read_rows(folder / "run")] == [task["task_id"] for task in TASKS]
    assert read_json(folder / "run/summary.json")["accuracy"] == 0.2
    merge(folder / "run")
    assert "5 tasks are done" in succeeded(
        run("parallel-synthesis-gaia", *FLAGS, *server_flags(answers_three), cwd=folder)
    )
    with pytest.raises(UserError, match="--overwrite"):
        merge(folder / "run")


def test_a_missing_shard_and_a_missing_task_are_named(folder):
    shutil.rmtree(folder / "run/shards/shard_2")
    rows = folder / "run/shards/shard_1/preds.jsonl"
    rows.write_text("".join(line for line in rows.read_text().splitlines(True) if '"t4"' not in line))
    line = refusal(run("parallel-synthesis", "merge", "run", cwd=folder))
    assert "missing shards: 2; missing tasks: t2 (shard 2), t4 (shard 1)" in line
    assert not (folder / "run/preds.jsonl").exists()
    summary, _ = merge(folder / "run", allow_missing=True)
    assert (summary.samples, summary.planned_samples) == (3, 5)


def test_doubles_and_other_settings_are_named(folder):
    args = shutil.copytree(folder / "run/shards/shard_2", folder / "run/shards/shard_2_old") / "run_args.json"
    args.write_text(args.read_text().replace('"seed": 42', '"seed": 7'))
    with pytest.raises(UserError, match=r"shard_2_old has other .*seed was 42, now 7.*twice: 2; tasks .*twice: t2"):
        merge(folder / "run", allow_missing=True)
