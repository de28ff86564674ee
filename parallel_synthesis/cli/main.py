"""parallel-synthesis COMMAND. A command's module is imported only when it runs."""

import importlib
import sys

from parallel_synthesis.cli.common import command
from parallel_synthesis.errors import UserError

PROGRAM = "parallel-synthesis"
# Each is the function `module.name(prog, args)` in this package.
COMMANDS = {
    "run": ("run.run", "Answer questions with parallel tool-using agents"),
    "replay": ("run.replay", "Rerun only the synthesis, over a finished run's workers"),
    "study": ("study.main", "Run a grid of benchmarks and methods, and write a paper's table"),
    "ask": ("ask.main", "Answer one question"),
    "serve": ("serve.main", "Put a team behind an OpenAI-compatible endpoint"),
    "rescore": ("rescore.main", "Score a stored run again, by another rule or with corrected answers"),
    "status": ("status.main", "Show how a run stands, from another terminal"),
    "report": ("report.main", "Write a run's HTML report"),
    "doctor": ("doctor.main", "Say what this machine can do, and how to mend the rest"),
    "tool": ("tool.main", "Run one tool and print what an agent would see"),
    "compare": ("compare.main", "Compare two runs on the tasks that they share"),
    "table": ("tables.table", "Put runs side by side, for a terminal, a spreadsheet or LaTeX"),
    "curve": ("tables.curve", "Give accuracy against the number of workers, from stored workers"),
    "export": ("tables.export", "Write a run's verdicts and figures, with no question or answer"),
    "merge": ("merge.main", "Join the shards of a run"),
    "submission": ("submission.main", "Write the file for GAIA's leaderboard"),
    "train": ("train.main", "Fit a parallel_kv checkpoint for a model"),
    "bench ttft": ("bench.ttft", "Time the synthesizer's first token, from text and from caches"),
    "bench run": ("bench.run", "Time a whole run, in questions an hour"),
    "bench quality": ("bench.quality", "Measure how well a synthesizer reads its workers"),
    "canary generate": ("canary.generate", "Log a model's tool calls in scripted conversations"),
    "canary score": ("canary.score", "Compare two such logs"),
    "hermes calls": ("hermes.calls", "Score function calls on a Hermes dataset"),
    "hermes json": ("hermes.json", "Score JSON mode on a Hermes dataset"),
    "match": ("match.main", "Score replies by exact tool match"),
}


def main() -> None:
    with command():
        args = sys.argv[1:]
        if args == ["--version"]:
            from importlib.metadata import version

            return print(PROGRAM, version(PROGRAM))
        for name, (target, _) in COMMANDS.items():
            words = name.split()
            if args[: len(words)] == words:
                module, function = target.split(".")
                run = getattr(importlib.import_module(f"{__package__}.{module}"), function)
                run(f"{PROGRAM} {name}", args[len(words) :])
                return
        words = [arg for arg in args if arg not in ("-h", "--help")]
        listed = [name for name in COMMANDS if name.split()[: len(words)] == words]
        if not listed:
            raise UserError(f"There is no command '{' '.join(words[:2])}'. The commands are: {', '.join(COMMANDS)}.")
        print(f"usage: {PROGRAM} COMMAND [--help], or --version\n")
        print("\n".join(f"  {name:<18}{COMMANDS[name][1]}" for name in listed))
        print(f"\nrun and replay are also {PROGRAM}-gaia and {PROGRAM}-gaia-sanity.")
