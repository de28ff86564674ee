"""A run in the terminal: live progress, a line for each task, and the closing table."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from parallel_synthesis.analysis.summary import Score, Summary
from parallel_synthesis.records import Row
from parallel_synthesis.store.writer import RunStore
from parallel_synthesis.terminal import console, literal

_PREVIEW_CHARS = 600


class _Pace(bars.ProgressColumn):
    def __init__(self, store: RunStore, generated_tokens: Callable[[], int]) -> None:
        super().__init__()
        self._store = store
        self._generated_tokens = generated_tokens
        self._began = time.perf_counter()

    def render(self, task: bars.Task) -> Text:
        elapsed = time.perf_counter() - self._began
        score = Score.of([digest.correct for digest in list(self._store.digests.values())])
        done_now = task.completed - task.fields["done_before"]
        left = f"{(task.remaining or 0) * elapsed / done_now / 60:.0f} min" if done_now else "?"
        accuracy = "-" if score.accuracy is None else f"{score.accuracy:.0%}"
        return Text(f"accuracy {accuracy}, {self._generated_tokens() / elapsed:.1f} tokens/s, {left} left")


@contextmanager
def show_progress(
    store: RunStore, total: int, pending: int, generated_tokens: Callable[[], int], *, with_turns: bool
) -> Iterator[Callable[[Row], None]]:
    """Yields what to call with each finished row."""
    pace = _Pace(store, generated_tokens)
    columns = bars.SpinnerColumn(), bars.MofNCompleteColumn(), bars.BarColumn(20), pace
    with bars.Progress(*columns, console=console, transient=True, refresh_per_second=2) as progress:
        bar = progress.add_task("", total=total, completed=total - pending, done_before=total - pending)

        def report(row: Row) -> None:
            progress.advance(bar)
            if with_turns:
                _print_turns(row)
            state = progress.tasks[0]
            line = Text(f"[{state.completed}/{total}] ") + _verdict(row)
            # A log file has no live bar, so its lines carry the pace.
            console.print(line if console.is_terminal else line + " | " + pace.render(state), soft_wrap=True)

        yield report


def _verdict(row: Row) -> Text:
    tools = ", ".join(dict.fromkeys(call.name for agent in row.agents for call in agent.tool_calls))
    if row.status == "error":
        return literal(f"{row.task_id} error: {row.error}", "red")
    word, colour = {True: ("right", "green"), False: ("wrong", "yellow"), None: ("answered", "")}[row.correct]
    said = f"{word}: {row.prediction[:80]}" if row.prediction else "no answer"
    expected = f", expected {row.gold}" if row.correct is False else ""
    return literal(" ".join(f"{row.task_id} {said}{expected} (tools: {tools or 'none'})".split()), colour)


def _print_turns(row: Row) -> None:
    console.rule(literal(row.task_id))
    console.print(literal(row.question, "bold"))
    for agent in row.agents:
        first_reply = next((n for n, message in enumerate(agent.messages) if message.role == "assistant"), None)
        for message in agent.messages[first_reply:] if first_reply else ():
            if message.role == "assistant":
                console.print(Text(f"{agent.name}: ", "cyan") + literal(message.content.strip()))
            else:
                more = " ..." if len(message.content) > _PREVIEW_CHARS else ""
                console.print(literal(message.content[:_PREVIEW_CHARS] + more, "dim"))


def print_summary(summary: Summary, out: Console = console) -> None:
    table = Table(show_header=False, title_justify="left")

    def add(label: str, value: object) -> None:
        table.add_row(literal(label), literal(str(value)))

    add("Run", f"{summary.method}, {summary.model_name}")
    add(
        "Tasks",
        f"{summary.samples} of {summary.planned_samples or summary.samples}, {summary.benchmark_name}",
    )
    add("Accuracy", summary.describe())
    for level, score in summary.by_level.items() if len(summary.by_level) > 1 else ():
        add(f"  level {level}", score.describe())
    for label, share in (
        ("Single worker", summary.mean_worker_accuracy),
        ("Majority vote", summary.majority_vote_accuracy),
        ("Any worker right", summary.any_worker_accuracy),
    ):
        if share is not None:
            add(label, f"{share:.1%}")
    add("Status", ", ".join(f"{count} {status}" for status, count in summary.status_counts.items()))
    if summary.avg_ttft_sec is not None:
        add(
            "Mean TTFT",
            f"{summary.avg_ttft_sec:.2f} s (cache preparation {summary.avg_cache_prepare_sec or 0:.2f} s)",
        )
    if summary.avg_rebuild_sec is not None:
        add("Mean rebuild", f"{summary.avg_rebuild_sec:.2f} s, not part of TTFT")
    tokens = summary.tokens
    cached = f" ({tokens.cached:,} cached)" if tokens.cached else ""
    reasoning = f" ({tokens.reasoning:,} reasoning)" if tokens.reasoning else ""
    add("Tokens", f"{tokens.input:,} in{cached}, {tokens.output:,} out{reasoning}")
    for name, use in summary.tools.items():
        counts = {"failed": use.failures, "empty": use.empty_results, "leaks blocked": use.leaks_blocked}
        add(name[:40], ", ".join([f"{use.calls} calls", *(f"{n} {what}" for what, n in counts.items() if n)]))
    out.print(table)
    for warning in summary.warnings:
        out.print(literal(warning, "yellow"))
