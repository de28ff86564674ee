"""A grid in one command: what it shares, spends, resumes and writes."""

import csv
import hashlib
import json
import logging
import random
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from parallel_synthesis.cli.main import main
from parallel_synthesis.engines.factory import EnginePlan
from parallel_synthesis.runs.stats import holm
from parallel_synthesis.runs.study.cells import cells_of
from parallel_synthesis.spec.study_file import StudyFile
from tests.support.commands import read_json, read_rows, server_flags, start, write_tasks
from tests.support.servers import completion, is_synthesizer, scripted

METHODS = ["baseline", "vote", "text_mas"]
BENCHMARKS = [{"tasks": "own.jsonl"}, {"benchmark": "gsm8k", "tasks": "sums.jsonl"}]
STUDIES = Path(__file__).parents[2] / "studies"


def model(body):
    """A worker is right one time in three. A synthesizer always is, and shows which workers it has read."""
    seen = hashlib.sha256(json.dumps([body["messages"], body["seed"]]).encode()).hexdigest()
    answer = 7 if is_synthesizer(body) else 7 + int(seen, 16) % 3
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    return completion(f"{seen[:8]} <answer>{answer}</answer>") | {"usage": usage}


class Lab:
    def __init__(self, chat, monkeypatch, capsys):
        self.chat, self._monkeypatch, self._capsys = chat, monkeypatch, capsys
        write_tasks(
            Path("own.jsonl"), [{"Question": f"How far is Quarnby {n}?", "Final answer": "7"} for n in range(10)]
        )
        write_tasks(Path("sums.jsonl"), [{"question": f"{n} + {7 - n}?", "answer": "#### 7"} for n in range(4)])

    def write(self, grid, **flags):
        own = {"engine": "openai", "base_url": f"{self.chat.url}/v1", "model_name": "scripted", "no_tools": True}
        own |= {"price_input": 1000, "price_output": 0, "date": "2031-03-09", "output_dir": "out"}
        Path("s.yaml").write_text(yaml.safe_dump(own | flags | {"grid": grid}, sort_keys=False))

    def command(self, *words):
        """In this process, which spares the start of another. Gives the replies that it cost."""
        before, handlers = (
            len(self.chat.requests),
            {each: signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)},
        )
        self._monkeypatch.setattr(sys, "argv", ["parallel-synthesis", *map(str, words)])
        try:
            main()
        finally:
            self.printed = self._capsys.readouterr()
            list(map(signal.signal, handlers, handlers.values()))
        return len(self.chat.requests) - before

    def refusal(self, *words):
        with pytest.raises(SystemExit):
            self.command(*words)
        return self.printed.err


@pytest.fixture
def lab(server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, value in (("handlers", []), ("propagate", True)):  # a command takes the logger over
        monkeypatch.setattr(logging.getLogger("parallel_synthesis"), name, value)
    return Lab(server(scripted(model)), monkeypatch, capsys)


def table(folder="out"):
    """Without its times."""
    with Path(folder, "table.csv").open() as file:
        return [{name: cell for name, cell in row.items() if "ttft" not in name} for row in csv.DictReader(file)]


def said_by_workers(folder="out"):
    """Each different reply of a worker, or of an agent alone, by task and place."""
    said = {}
    for rows in Path(folder).glob("*/preds.jsonl"):
        for row in read_rows(rows.parent):
            for place, agent in enumerate(each for each in row["agents"] if each["kind"] != "synthesizer"):
                said.setdefault((row["question"], row["repeat"], place), set()).add(agent["output"])
    return said


@pytest.mark.slow
def test_cells_share_their_workers_and_are_charged_in_full(lab):
    lab.write({"benchmark": BENCHMARKS, "method": METHODS, "repeats": [1, 2, 3]})
    assert lab.command("study", "s.yaml", "--dry_run") == 0 and not Path("out").exists()
    assert "6 cells, with 126 rows to go" in lab.printed.out
    assert lab.command("study", "s.yaml") == 14 * 3 * 4  # apart, a task takes 8 replies
    assert all(len(replies) == 1 for replies in said_by_workers().values())
    summaries = list(map(read_json, Path("out").glob("*/summary.json")))
    assert len(summaries) == 6 and sum(each["spent"] for each in summaries) == pytest.approx(14 * 3 * 4 * 0.1)
    rows = table()
    assert [(row["method"], round(float(row["own.jsonl_cost"]), 9)) for row in rows] == [
        *zip(METHODS, (0.1, 0.3, 0.4), strict=True)
    ]

    apart = [
        "run",
        *server_flags(lab.chat),
        "--tasks",
        "own.jsonl",
        "--no_tools",
        "--repeats",
        3,
        "--date",
        "2031-03-09",
    ]
    lab.command(*apart, "--method", "text_mas", "--output_dir", "apart")
    (cell,) = Path("out").glob("own*text_mas*")
    outputs = [
        {(r["task_id"], r["repeat"]): r["raw_prediction"] for r in read_rows(each)} for each in (cell, Path("apart"))
    ]
    assert outputs[0] == outputs[1]

    # Ten tasks show the synthesizer's gain through four tests. Four tasks cannot.
    assert [line.count("↑") for line in Path("out/table.md").read_text().splitlines()[2:5]] == [0, 0, 1]
    assert "$\\uparrow$" in Path("out/table.tex").read_text()
    page = Path("out/index.html").read_text()
    assert all(f"{path.parent.name}/{path.name}" in page for path in Path("out").glob("*/toolcall_analysis.html"))
    assert page.count("toolcall_analysis.html") == 6 and Path("out/accuracy_vs_cost.pdf").read_bytes().startswith(
        b"%PDF"
    )

    lab.command("status", "out", "apart", "--json")
    assert [each["done"] for each in json.loads(lab.printed.out)].count(30) == 4
    lab.command("export", "out")
    assert len(read_json(Path("out/export.json"))) == 6 and "Quarnby" not in Path("out/export.json").read_text()
    lab.command("report", "out", "apart", "--price_input", 2000, "--price_output", 0)
    assert float(table()[0]["own.jsonl_cost"]) == pytest.approx(0.2) and Path("apart/toolcall_analysis.html").exists()
    write_tasks(
        Path("fixed.jsonl"),
        [row | {"Final answer": "8"} for row in map(json.loads, Path("own.jsonl").read_text().splitlines())],
    )
    assert "3 of 6 runs" in lab.refusal("rescore", "out", "--tasks", "fixed.jsonl")
    assert float(table()[2]["own.jsonl"]) == 0 and lab.command("study", "s.yaml") == 0


@pytest.mark.slow
def test_a_grown_grid_runs_only_what_is_new_and_one_budget_covers_all(lab):
    lab.write({"method": ["text_mas"], "workers": [3]}, tasks="own.jsonl", max_samples=2)
    assert lab.command("study", "s.yaml") == 2 * 4
    lab.write({"method": METHODS, "workers": [2, 3, 5], "temperature": [0.6]}, tasks="own.jsonl", max_samples=2)
    said = lab.refusal("study", "s.yaml", "--budget", 0.85, "--concurrency", 1)
    # A task's two new workers ask at once, so the second reply may arrive before the stop.
    assert "0.900 of 0.850" in said or "1.00 of 0.850" in said
    lab.command("study", "s.yaml", "--budget", 1.65)
    assert all(len(replies) == 1 for replies in said_by_workers().values())
    assert len({request.body for request in lab.chat.requests}) == 2 * (5 + 3)
    assert [(row["method"], row["workers"]) for row in table()][:3] == [("baseline", "-"), ("vote", "2"), ("vote", "3")]
    assert lab.command("study", "s.yaml", "--repeats", 2) == 2 * (5 + 3)


@pytest.mark.slow
def test_killed_at_random_or_in_shards_it_gives_the_calm_table(lab, tmp_path):
    lab.write({"method": METHODS, "workers": [2, 3]}, tasks="own.jsonl", max_samples=5, concurrency=2)
    lab.command("study", "s.yaml", "--output_dir", "calm")
    for shard in (1, 0):
        lab.command("study", "s.yaml", "--output_dir", "sharded", "--num_shards", 2, "--shard_id", shard)
    assert lab.command("study", "s.yaml", "--output_dir", "sharded") == 0

    fates, kills, left = random.Random(0), 0, Counter()

    def until_killed(body):
        left["replies"] -= 1
        if not left["replies"]:
            process.kill()
        return model(body)

    lab.chat.respond = scripted(until_killed)
    while True:
        left["replies"] = fates.randint(6, 14)
        with start("parallel-synthesis", "study", "s.yaml", cwd=tmp_path) as process:
            _, errors = process.communicate()
        if process.returncode != -signal.SIGKILL:
            break
        kills += 1
    assert process.returncode == 0 and kills >= 2, errors
    assert table() == table("calm") == table("sharded")


@pytest.mark.slow
def test_a_model_loads_once_and_no_cell_finds_anothers_prompts(lab, tiny_model, tiny_checkpoint, monkeypatch):
    loads, load = [], EnginePlan.load
    monkeypatch.setattr(EnginePlan, "load", lambda plan, *rest, **how: loads.append(plan) or load(plan, *rest, **how))
    grid = {"method": ["text_mas", "parallel_kv"], "checkpoint": [None, tiny_checkpoint]}
    flags = {"model_name": tiny_model, "tasks": "own.jsonl", "max_samples": 1, "max_new_tokens": 6, "no_tools": True}
    Path("s.json").write_text(json.dumps(flags | {"grid": grid}))
    lab.command("study", "s.json", "--output_dir", "out")
    rows = [read_rows(Path("out", cell["run"]))[0] for cell in read_json(Path("out/study.json"))["cells"]]
    text, mended, trained = (row["agents"][-1] for row in rows)
    assert len(loads) == 1 and trained["memory_tokens"] and all(row["ttft_sec"] for row in rows)
    # Short replies give text's very prompt, which the next cell must not find cached.
    assert mended["turns"][0]["prefilled_tokens"] == text["turns"][0]["prefilled_tokens"] > 40


@pytest.mark.slow
def test_replicas_serve_one_cell_after_another(lab, tmp_path):
    lab.write({"method": METHODS}, tasks="own.jsonl", max_samples=3)
    lab.command("study", "s.yaml", "--output_dir", "calm")
    with start("parallel-synthesis", "study", "s.yaml", "--replicas", 1, cwd=tmp_path) as process:
        _, errors = process.communicate()
    assert process.returncode == 0 and table() == table("calm"), errors


@pytest.mark.parametrize(
    ("grid", "flags", "said"),
    [
        ({"method": METHODS, "tasks": ["own.jsonl", "gone.jsonl"]}, {}, "gone.jsonl"),
        ({"method": ["vote", "parallel_kv"]}, {}, "cannot do parallel_kv"),
        ({"methd": METHODS}, {}, "Did you mean method"),
        ({"method": []}, {}, "lists nothing"),
        ({"method": METHODS}, {"baseline": "parallel_kv"}, "not among the grid's cells"),
        ({"method": METHODS}, {"recompute_share": 0.5}, "would have no effect"),
        ({"method": ["vote"], "concurrency": [1, 2]}, {}, "differ only in concurrency"),
        ({"budget": [1, 2]}, {}, "for the whole study"),
        ({"seed": list(range(40)), "workers": list(range(1, 40))}, {}, "at most 1000"),
        ({}, {}, "needs a key grid"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_is_spent(lab, grid, flags, said):
    lab.write(grid, tasks="own.jsonl", **flags)
    (line,) = lab.refusal("study", "s.yaml").splitlines()
    assert said in line and not lab.chat.requests and not Path("out").exists()


def test_a_grid_is_read_as_typed_and_the_projects_own_are_sound(tmp_path):
    (path := tmp_path / "s.yaml").write_text("Grid:\n  Model name: [no, 007]\n  method: vote\n")
    assert [cell.row["model_name"] for cell in cells_of(StudyFile.read(path, {}))] == ["no", "007"]
    path.write_text("baseline: {workers: 2}\ngrid: {method: [vote, text_mas], workers: [2, 4]}")
    vote, larger_vote, text, larger_text = cells_of(StudyFile.read(path, {}))
    assert (vote.baseline, larger_vote.baseline, larger_text.baseline) == (None, vote.run.name, text.run.name)
    assert len(cells_of(StudyFile.read(STUDIES / "teams.yaml", {}))) == 14
    assert len(cells_of(StudyFile.read(STUDIES / "paper.yaml", {"engine": "openai"}))) == 20


@given(st.lists(st.floats(0, 1), max_size=8))
def test_holm_finds_what_stepping_down_finds(p_values):
    found = []
    for rank, p_value in enumerate(sorted(p_values)):
        if p_value * (len(p_values) - rank) >= 0.05:
            break
        found.append(p_value)
    assert sorted(own for own, adjusted in zip(p_values, holm(p_values), strict=True) if adjusted < 0.05) == found
