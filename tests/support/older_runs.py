"""The scripted model and the command behind tests/data/run-v*-server, which the releases of those formats wrote."""

from tests.support.servers import call, turn_of

FLAGS = ["--tasks", "tasks.jsonl", "--method", "text_mas", "--parallel_kv_num_parallel_agents", "1", "--disable_web"]
FLAGS += ["--python_sandbox", "none", "--output_dir", "run"]
TASKS = [{"task_id": f"t{n}", "Question": f"What is {n} and 5?", "Final answer": str(n + 5)} for n in (1, 2)]
_REPLIES = ["<think>A sum.</think>" + call("PythonInterpreter", code="2 + 5"), "It is seven.", "<answer>7</answer>"]


def script(body):
    return _REPLIES[turn_of(body)]
