"""tests/data/run-v1 is a real run of the demo in format version 1. Every release must open it, so never rewrite it."""

import json
import shutil
from pathlib import Path

from parallel_synthesis.analysis.compare import compare
from parallel_synthesis.analysis.summary import summary_of
from parallel_synthesis.report.page import write_report
from parallel_synthesis.store.folder import RunFolder
from parallel_synthesis.store.writer import RunStore
from tests.support import version_1
from tests.support.commands import read_json, read_rows, refusal, run, server_flags, succeeded, write_tasks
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
    assert holds(json.loads(summary_of(folder).model_dump_json()), read_json(V1 / "summary.json"))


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


def test_it_resumes_by_its_own_command_with_the_requests_that_it_would_have_sent(tmp_path, server):
    shutil.copytree(V1.with_name("run-v1-server"), tmp_path / "run")
    write_tasks(tmp_path / "tasks.jsonl", version_1.TASKS)
    chat = server(scripted(version_1.script, models=[{"id": "scripted", "max_model_len": 2**20}]))
    flags = [*server_flags(chat), *version_1.FLAGS]
    assert "was 1, now 2" in refusal(run("parallel-synthesis-gaia", *flags, "--prompt_version", 2, cwd=tmp_path))
    for _ in range(2):  # the second time, the folder is of the new version
        assert "Tool format: tags" in succeeded(run("parallel-synthesis-gaia", *flags, cwd=tmp_path))

    sent_by_version_1 = V1.with_name("run-v1-server-requests.jsonl").read_text().splitlines()
    assert [request.json for request in chat.requests] == list(map(json.loads, sent_by_version_1))
    assert read_rows(tmp_path / "run")[0] == read_rows(V1.with_name("run-v1-server"))[0]
    assert read_json(tmp_path / "run/run_args.json")["context_length"] == 32768


def test_a_checkpoint_that_does_not_say_gets_the_first_prompts_and_tags(tiny_model, tiny_checkpoint, tmp_path):
    flags = ["--demo", "--max_samples", 1, "--max_new_tokens", 2, "--disable_python_interpreter", "--output_dir", "run"]
    flags += ["--model_name", tiny_model, "--parallel_kv_load_dir", tiny_checkpoint]
    succeeded(run("parallel-synthesis-gaia", *flags, cwd=tmp_path))
    args, old = read_json(tmp_path / "run/run_args.json"), read_json(V1.with_name("run-v1-server") / "run_args.json")
    assert (args["tool_format"], args["prompts_digest"]) == ("tags", old["prompts_digest"])
