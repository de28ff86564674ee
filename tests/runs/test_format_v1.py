"""tests/data/run-v1 is a real run of the demo in format version 1. Every release must open it, so never rewrite it."""

import json
import shutil
from pathlib import Path

from parallel_synthesis.report.page import write_report
from parallel_synthesis.runs.compare import compare
from parallel_synthesis.runs.folder import RunFolder
from parallel_synthesis.runs.store import RunStore
from tests.support.commands import read_json, read_rows, run, server_flags, succeeded
from tests.support.servers import scripted

V1 = Path(__file__).parents[1] / "data/run-v1"


def holds(new, old):
    """Later releases may add fields, and may lose none."""
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_it_opens_whole():
    folder = RunFolder(V1)
    assert holds([row.model_dump(mode="json") for row in folder.rows()], read_rows(V1))
    assert holds(json.loads(folder.summary.model_dump_json()), read_json(V1 / "summary.json"))


def test_it_resumes_replays_compares_and_renders(tmp_path, server):
    source = shutil.copytree(V1, tmp_path / "v1")
    store = RunStore(source, read_json(V1 / "run_args.json") | {"a_later_setting": 1}, overwrite=False)
    store.close()
    assert len(store.digests) == 3

    flags = [*server_flags(server(scripted(lambda _: "<answer>27</answer>"))), "--python_sandbox", "none"]
    flags += ["--source_run_dir", source, "--method", "text_mas", "--output_dir", "replay"]
    succeeded(run("parallel-synthesis-gaia-sanity", *flags, cwd=tmp_path))
    assert compare(RunFolder(source), RunFolder(tmp_path / "replay")).only_a_correct == 2
    assert "Velmouth" in write_report(RunFolder(source)).read_text()
