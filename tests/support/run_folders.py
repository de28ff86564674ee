"""Run folders written directly, for what reads them."""

import json

from parallel_synthesis.transcript.records import AgentRecord, Message, Row, ToolCallRecord, TurnRecord


def make_agent(role, answer, observations=(), ok=True):
    messages = [Message(role="system", content="SYSTEM PROMPT"), Message(role="user", content="TASK PROMPT")]
    calls = []
    for turn, text in enumerate(observations):
        messages += [Message(role="assistant", content=f"call {turn}"), Message(role="user", content=text)]
        facts = {"turn": turn, "started_sec": 2 * turn + 1, "seconds": 1}
        calls.append(ToolCallRecord(name="visit", arguments={"url": text[:40]}, result=text, ok=ok, **facts))
    messages.append(Message(role="assistant", content=f"<answer>{answer}</answer>"))
    turns = [TurnRecord(prompt_tokens=9, output_tokens=5, started_sec=2 * n, seconds=1) for n in range(len(calls) + 1)]
    return AgentRecord(
        name=role, role=role, kind="synthesizer" if role == "judger" else "worker",
        input="TASK PROMPT", output=messages[-1].content, final_answer=answer, ending="answered",
        messages=messages, tool_calls=calls, turns=turns, input_tokens=100, output_tokens=10,
    )  # fmt: skip


def make_row(task_id, answer="7", workers=("7", "7", "8"), observations=(), ok=True, **fields):
    agents = [make_agent(f"sub_agent_{n}", said, observations, ok) for n, said in enumerate(workers, 1)]
    defaults = {"level": 1, "question": f"Question {task_id}?", "gold": "7", "correct": answer == "7", "ttft_sec": 1.0}
    defaults |= {"status": "answered" if answer else "no_answer", "agents": [*agents, make_agent("judger", answer)]}
    return Row(task_id=task_id, prediction=answer, **(defaults | fields))


def write_run(folder, rows, **args):
    folder.mkdir(parents=True)
    defaults = {"format_version": 3, "benchmark": "custom", "method": "text_mas", "model_name": "scripted"}
    (folder / "run_args.json").write_text(json.dumps(defaults | args))
    with (folder / "preds.jsonl").open("w") as file:
        file.writelines(row.model_dump_json() + "\n" for row in rows)
    return folder


def write_paper_run(folder):
    """In the shape that the paper's own code writes."""
    page = "The ferry timetable. " * 30 + "It sails to Tessel."
    prompt = "Question: Where to?\n\nAttached files (local paths):\n/data/2023/validation/map 1.txt\n\nUse tools."
    messages = [
        {"role": "system", "content": "Be helpful."},
        {"role": "user", "content": prompt},
        {"role": "assistant", "content": '<tool_call>{"name": "search", "arguments": {"query": "ferry"}}</tool_call>'},
        {"role": "user", "content": f"<tool_response>\n{page}\n</tool_response>"},
        {"role": "assistant", "content": "<think>It says so.</think><answer>Tessel</answer>"},
    ]
    worker = {"input": prompt, "output": messages[-1]["content"], "messages": messages, "step_prompts": ["a", "b"]}
    worker["tool_calls"] = [{"name": "search", "arguments": {"query": "ferry"}, "result_preview": page[:300]}]
    agents = [worker | {"name": f"SubAgent{n}", "role": f"sub_agent_{n}"} for n in (1, 2)]
    agents.append({"name": "Judger", "role": "judger", "input": "Judge.", "output": "<answer>Orrin</answer>"})
    row = {"question": "Where to?", "gold": "Tessel", "solution": "THE SOLUTION", "prediction": "Orrin"}
    row |= {"raw_prediction": "<answer>Orrin</answer>", "correct": False, "agents": agents}
    folder.mkdir()
    (folder / "preds.jsonl").write_text(json.dumps(row) + "\n")
    args = {"gaia_config": "2023_level2", "split": "validation", "method": "text_mas", "model_name": "Qwen/Qwen3-14B"}
    (folder / "run_args.json").write_text(json.dumps(args))
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
