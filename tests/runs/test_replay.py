from dataclasses import replace
from typing import get_args

import pytest

from parallel_synthesis.agent.settings import AgentSettings
from parallel_synthesis.benchmarks.settings import TaskSettings
from parallel_synthesis.engines.settings import EngineSettings
from parallel_synthesis.records import MemoryMode
from parallel_synthesis.runner.fresh_run import run_benchmark
from parallel_synthesis.runner.replay import run_replay
from parallel_synthesis.store.folder import RunFolder
from parallel_synthesis.store.replay_settings import ReplaySettings, SourceSettings
from parallel_synthesis.store.settings import OutputSettings, RunSettings
from parallel_synthesis.synthesis.settings import MethodSettings
from parallel_synthesis.tools.settings import ToolSettings
from tests.support.commands import read_json, read_rows, refusal, run, server_flags, succeeded, write_tasks
from tests.support.run_folders import contents, make_row, write_paper_run, write_run
from tests.support.servers import call, is_synthesizer, scripted, turn_of

SANITY = "parallel-synthesis-gaia-sanity"


def synthesizers(folder):
    return {row.task_id: row.agents[-1] for row in RunFolder(folder).rows()}


async def replay(source, output, mode="final_output", model=None, **method):
    settings = ReplaySettings(
        SourceSettings(source, mode),
        MethodSettings(**method),
        EngineSettings(model or "", "transformers", dtype="float32"),
        AgentSettings(max_new_tokens=6),
        ToolSettings(python_sandbox="none"),
        OutputSettings(output),
    )
    await run_replay(settings, [*method, *(["model_name", "max_new_tokens"] if model else [])])
    return synthesizers(output)


@pytest.fixture(scope="module")
def source_settings(tiny_model):
    return RunSettings(
        TaskSettings(demo=True, max_samples=2),
        engine=EngineSettings(tiny_model, "transformers", dtype="float32"),
        agent=AgentSettings(max_new_tokens=7, temperature=0),
        tools=ToolSettings(disable_python_interpreter=True),
    )


@pytest.fixture(scope="module")
async def source(tmp_path_factory, source_settings, tiny_checkpoint):
    folder = tmp_path_factory.mktemp("source")
    method = MethodSettings(parallel_kv_load_dir=tiny_checkpoint)
    await run_benchmark(replace(source_settings, method=method, output=OutputSettings(folder)))
    return folder


@pytest.mark.parametrize("method", ["text_mas", "parallel_kv", "checkpoint"])
async def test_with_its_own_settings_a_replay_gives_the_same_tokens(source, source_settings, tmp_path, method):
    if method != "checkpoint":
        source = tmp_path / "source"
        await run_benchmark(replace(source_settings, method=MethodSettings(method), output=OutputSettings(source)))
    before = contents(source)
    again = await replay(source, tmp_path / "replay")
    for task_id, original in synthesizers(source).items():
        assert (again[task_id].token_ids, again[task_id].memory_tokens) == (original.token_ids, original.memory_tokens)
    assert contents(source) == before
    assert read_json(tmp_path / "replay/summary.json")["avg_rebuild_sec"] > 0


@pytest.mark.parametrize("mode", get_args(MemoryMode))
async def test_memory_modes(source, tmp_path, mode):
    row = next(RunFolder(source).rows())
    worker = row.workers[0]
    first, last = worker.turns
    whole = last.prompt_tokens + last.output_tokens
    system = worker.token_ids.index(2) + 2  # up to the first <|im_end|> and its line break
    tokens, has_first_reply, has_question, has_system = {
        "final_output": (last.output_tokens, False, False, False),
        "each_turn_output": (first.output_tokens + last.output_tokens, True, False, False),
        "full_prompt_output": (whole, True, True, True),
        "full_prompt_output_no_system": (whole - system, True, True, False),
    }[mode]
    assert (await replay(source, tmp_path / "kv", mode))[row.task_id].memory_tokens == 3 * tokens
    reports = (await replay(source, tmp_path / "text", mode, method="text_mas"))[row.task_id].input.partition(
        "Worker 1"
    )[2]
    found = [part in reports for part in (worker.messages[2].content.strip(), row.question, "To use a tool")]
    assert found == [has_first_reply, has_question, has_system]
    flags = {"method": "text_mas", "prompt_version": 2}
    given = (await replay(source, tmp_path / "v2", mode, **flags))[row.task_id].input
    assert given.endswith(f"{row.question}\nAnswer in a few words.") == has_question


async def test_each_choice_of_components_changes_the_output(source, tmp_path):
    outputs = set()
    for components in ("both", "mapper_only", "lora_only", "none"):
        agents = await replay(source, tmp_path / components, load_components=components)
        outputs.add(tuple(agents[task_id].output for task_id in sorted(agents)))
    assert len(outputs) == 4


async def test_the_papers_run_is_rebuilt_from_its_messages_for_another_model(tmp_path, tiny_model):
    source = write_paper_run(tmp_path / "paper")
    (row,) = RunFolder(source).rows()
    assert (row.level, row.files, row.workers[0].final_answer) == (2, ["map 1.txt"], "Tessel")
    assert row.workers[0].tool_calls[0].result.endswith("It sails to Tessel.")
    (synthesizer,) = (await replay(source, tmp_path / "replay", model=tiny_model, method="parallel_kv")).values()
    assert synthesizer.memory_tokens > 0
    assert read_json(tmp_path / "replay/run_args.json")["gaia_config"] == "2023_level2"
    assert "THE SOLUTION" not in (tmp_path / "replay/preds.jsonl").read_text()


def test_the_web_stays_fixed_unless_asked(server, tmp_path):
    synthesizer_calls = []

    def script(body):
        calls = (
            synthesizer_calls
            if is_synthesizer(body)
            else [call("search", query="ferry"), call("parse_file", files="a.txt")]
        )
        return "".join(calls) if calls and not turn_of(body) else "<answer>7</answer>"

    chat, serper = server(scripted(script)), server(lambda request: {"organic": [{"title": f"on {request.json['q']}"}]})
    env = {"SERPER_KEY_ID": "a-key", "SERPER_URL": serper.url}
    (tmp_path / "a.txt").write_text("attached")
    tasks = write_tasks(tmp_path / "t.jsonl", [{"Question": "Where?", "file_name": "a.txt", "Final answer": "7"}])
    flags = ["--tasks", tasks, "--method", "text_mas", "--output_dir", "source", "--disable_python_interpreter"]
    succeeded(run("parallel-synthesis-gaia", *server_flags(chat), *flags, cwd=tmp_path, env=env))
    tasks.unlink()
    (tmp_path / "a.txt").unlink()
    synthesizer_calls += [
        call("search", query=["Ferry"]),
        call("search", query="tides"),
        call("parse_file", files="a.txt"),
    ]

    for folder, more, live in (("fixed", [], []), ("live", ["--live_web"], ["tides"])):
        chat.requests.clear()
        serper.requests.clear()
        flags = ["--source_run_dir", "source", "--output_dir", folder, *more]
        succeeded(run(SANITY, *server_flags(chat), *flags, cwd=tmp_path, env=env))
        old, new, file = read_rows(tmp_path / folder)[0]["agents"][-1]["tool_calls"]
        assert ("on ferry" in old["result"], new["ok"], "attached" in file["result"]) == (True, bool(live), True)
        assert [request.json["q"] for request in serper.requests] == live
        assert all(is_synthesizer(request.json) for request in chat.requests)


def test_refusals(tmp_path):
    write_run(tmp_path / "baseline", [make_row("a", workers=())], method="baseline")
    write_run(tmp_path / "good", [make_row("a")])
    write_run(tmp_path / "newer", [], format_version=99)
    for flags, said in (
        (["baseline"], "baseline run, with no workers"),
        (["nowhere"], "not a run folder"),
        (["newer"], "Upgrade"),
        (["good", "--output_dir", "good/"], "never written to"),
    ):
        assert said in refusal(run(SANITY, "--source_run_dir", *flags, cwd=tmp_path))
