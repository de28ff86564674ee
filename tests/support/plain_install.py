"""For scripts/check-wheel: what an environment with no extra must be able to do."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.commands import read_rows, refusal, server_flags, succeeded
from tests.support.servers import call, scripted, serve, turn_of


def script(body):
    attachment = body["messages"][1]["content"].partition("parse_file):\n")[2].partition("\n")[0]
    calls = call("parse_file", files=attachment) + call("PythonInterpreter", code="import pandas; 6 * 7")
    return "<answer>42</answer>" if turn_of(body) else calls


def main(env):
    def run(program, *args):
        return subprocess.run([env / "bin" / program, *args], cwd=env, capture_output=True, text=True)

    assert "No module named 'torch'" in run("python", "-c", "import torch").stderr
    with serve(scripted(script)) as chat:
        flags = "--demo", "--task_ids", "demo-01", "demo-03", "--method", "text_mas", "--output_dir", "run"
        succeeded(run("parallel-synthesis-gaia", *flags, *server_flags(chat)))
    calls = [each for row in read_rows(env / "run") for agent in row["agents"] for each in agent["tool_calls"]]
    assert len(calls) == 16 and all(each["ok"] for each in calls), json.dumps(calls)[:2000]
    succeeded(run("python", "-m", "parallel_synthesis.toolcall.analyze_logs", "--run_dir", "run"))
    assert "[local]" in succeeded(run("parallel-synthesis", "doctor"))
    for extra, *args in (("local", "run", "--demo"), ("vllm", "run", "--demo", "--use_vllm"), ("train", "train")):
        assert f"pip install 'parallel-synthesis[{extra}]'" in refusal(run("parallel-synthesis", *args))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
