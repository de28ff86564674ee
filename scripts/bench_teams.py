"""Teams against a vote, paired by question and with their tokens. Running it again resumes.

usage: .venv/bin/python -m scripts.bench_teams FOLDER SECOND_MODEL FLAGS_OF_RUN...
"""

import json
import sys
from pathlib import Path

from parallel_synthesis.analysis.compare import compare
from parallel_synthesis.runs.store.folder import RunFolder
from parallel_synthesis.runs.summary import summary_of
from scripts.bench_methods import command

TEAMS = "vote", "text_mas", "read_transcripts", "split", "mixed"


def run_all(folder: Path, second_model: str, flags: list[str]) -> None:
    """The first three share their workers."""
    command("run", *flags, "--method", "vote", "--output_dir", folder / "vote")
    replay = "replay", "--source_run_dir", folder / "vote", "--method", "text_mas"
    command(*replay, "--output_dir", folder / "text_mas")
    command(*replay, "--read_transcripts", "--output_dir", folder / "read_transcripts")
    run = "run", *flags, "--method", "text_mas"
    command(*run, "--worker_approaches", "split", "--output_dir", folder / "split")
    (config := folder / "mixed.json").write_text(
        json.dumps({"workers": [{"temperature": 0}, {}, {"model_name": second_model}]})
    )
    command(*run, "--config", config, "--output_dir", folder / "mixed")


def print_table(folder: Path) -> None:
    print("| Team | Right | F1 | Against the vote | Tokens in, out |\n" + "| --- " * 5 + "|")
    for team in TEAMS:
        summary = summary_of(run := RunFolder(folder / team))
        against = "" if team == "vote" else compare(RunFolder(folder / "vote"), run).show_difference()
        tokens = f"{summary.tokens.input / summary.samples:,.0f}, {summary.tokens.output / summary.samples:,.0f}"
        print(f"| {team} | {summary.in_brief()} | {summary.f1 or 0:.1%} | {against} | {tokens} |")


if __name__ == "__main__":
    run_all(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
    print_table(Path(sys.argv[1]))
