"""summary.json, computed from the rows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import get_args

from pydantic import BaseModel, computed_field

from parallel_synthesis.errors import without_particulars
from parallel_synthesis.runs.forecasts import Effort, Forecast, forecasts
from parallel_synthesis.runs.price_list import PriceList
from parallel_synthesis.runs.scores import Estimate, Score, mean, mean_over_tasks, pass_at_each_k
from parallel_synthesis.runs.spending import unfinished_charges
from parallel_synthesis.runs.store.cache_use import CacheUse, Joined
from parallel_synthesis.runs.store.cost import show_cost
from parallel_synthesis.runs.store.digest import Digest, ToolUse, total
from parallel_synthesis.runs.store.folder import RunFolder
from parallel_synthesis.spec.run import RunSpec, Values
from parallel_synthesis.tasks.registry import BY_NAME
from parallel_synthesis.team.memory_modes import WHOLE_TRANSCRIPTS
from parallel_synthesis.transcript.records import Ending, Mishap, Status, TextReason
from parallel_synthesis.transcript.usage import Charge, Usage

_MOST_CAUSES_SHOWN = 5
_LIMITS: dict[Ending | None, str] = {
    "out_of_tokens": "thought until --max_new_tokens",
    "out_of_context": "ran out of context",
    "out_of_steps": "ran out of steps",
    "out_of_time": "ran out of time",
    "refused": "refused",
    "unreadable_calls": "wrote calls that could not be read",
}
_SCORERS = {"paper": "by the rule of the paper", "exact": "by exact match, which is not the official rule"}


class Tokens(BaseModel):
    input: int
    output: int
    prefilled: int | None
    cached: int | None = None
    reasoning: int | None = None


class RunLabel(BaseModel):
    benchmark: str = "gaia"
    method: str = "unknown"
    model_name: str = "unknown"
    planned_samples: int | None = None
    trained_on_tasks: int = 0
    copy_name: str | None = None
    repeats: int = 1
    price_input: float | None = None
    price_cached: float | None = None
    price_output: float | None = None
    price_search: float | None = None
    stopped_because: str | None = None
    source_run_dir: str | None = None
    corrected_golds: int = 0
    min_cached_tokens: int | None = None
    worker_memory_mode: str | None = None

    @property
    def is_replay(self) -> bool:
        return self.source_run_dir is not None

    @property
    def training_warning(self) -> str | None:
        seen = self.trained_on_tasks
        return f"The checkpoint was trained on {seen} of these tasks, so this is no held-out score." if seen else None

    @property
    def benchmark_name(self) -> str:
        title = BY_NAME[self.benchmark].title if self.benchmark in BY_NAME else self.benchmark
        return f"from {self.copy_name}, by the rules of {title}" if self.copy_name else title


class Summary(Score, RunLabel):
    by_level: dict[str, Score]
    status_counts: dict[str, int]
    avg_ttft_sec: float | None
    avg_cache_prepare_sec: float | None
    avg_rebuild_sec: float | None
    worker_errors: int
    mean_worker_accuracy: float | None
    majority_vote_accuracy: float | None
    any_worker_accuracy: float | None
    tokens: Tokens
    tools: dict[str, ToolUse]
    empty_searches: int
    leaks_blocked: int
    replies_cut_while_thinking: int = 0
    failed_searches: int = 0
    """Queries that the search service did not answer."""
    degraded: int = 0
    scorer: str = "official"
    """The one that `accuracy` is by."""
    by_scorer: dict[str, Score] = {}
    f1: float | None = None
    without_verdict: int = 0
    """Tasks on which the scorer failed."""
    scoring_error: str | None = None
    mishaps: dict[Mishap, int] = {}
    """The rows that are not scored yet, by kind."""
    unscored_causes: dict[str, int] = {}
    """The same rows, by the first message of each cause, commonest first."""
    model_limits: dict[Ending, int] = {}
    """The rows that are wrong because the model met a limit or refused."""
    redone: int = 0
    commonest_error: str | None = None
    avg_seconds: float | None = None
    kv_cache: CacheUse | None = None
    synthesized_rows: int = 0
    joined_from_caches: Joined = Joined()
    workers_read_as_text: dict[TextReason, int] = {}
    """The workers whose caches parallel_kv did not join, by reason."""
    paused_tasks: int = 0
    vote_ties: int = 0
    """Tasks on which no answer had the most votes alone. The vote then takes the first worker's among them."""
    stopped_when_agreed: Effort | None = None
    not_stopped: Effort | None = None
    """The other tasks of a run in which some stopped."""
    if_stopped_when_agreed: dict[int, Forecast] = {}
    tasks_with_dropped_tokens: int = 0
    avg_at_k: float | None = None
    """The accuracy, under its name for a run with repeats."""
    pass_at_k: dict[int, Estimate] = {}
    usage: Usage = Usage()
    cost: float | None = None
    """Of the rows as they stand, each as if it ran alone, and in a replay with its workers."""
    spent: float | None = None
    """What this run paid: with unfinished and replaced attempts, and without replayed workers."""
    currency: str = ""
    """Empty if all prices are the user's own."""
    prices_listed_for: list[str] = []
    unpriced_models: list[str] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def is_complete(self) -> bool:
        """Every planned row is there, and none waits for a resume to score it."""
        return not self.mishaps and self.samples >= (self.planned_samples or 0)

    @property
    def unscored_rows(self) -> int:
        return sum(self.mishaps.values())

    @property
    def is_official(self) -> bool:
        has_judge = self.benchmark in BY_NAME and BY_NAME[self.benchmark].judge_rule
        return self.scorer == "official" or bool(has_judge and self.scorer.startswith("model-judged"))

    @property
    def progress(self) -> str:
        counts = f"{self.samples} of {self.planned_samples or self.samples}"
        return f"{counts} ({self.repeats} repeats a task)" if self.repeats > 1 else counts

    @property
    def usual_pass_at_k(self) -> dict[int, Estimate]:
        """At the powers of two, and at the largest k."""
        return {
            k: value
            for k, value in self.pass_at_k.items()
            if k > 1 and (k.bit_count() == 1 or k == len(self.pass_at_k))
        }

    @property
    def avg_cost(self) -> float | None:
        return self.cost / self.samples if self.cost is not None and self.samples else None

    def describe_cost(self) -> str:
        cost, spent = show_cost(self.cost or 0), show_cost(self.spent or 0)
        own = f"; this run itself spent {spent}" if spent != cost else ""
        listed = f"USD at the list prices of {' and '.join(self.prices_listed_for)}"
        unit = listed if self.currency else "in the currency of the prices given"
        return f"{cost} {unit} ({show_cost(self.avg_cost or 0)} a {self.row_noun}{own})"

    @property
    def row_noun(self) -> str:
        return "repeat" if self.repeats > 1 else "task"

    @property
    def synthesis_figures(self) -> dict[str, str]:
        """How much came from caches, and how soon the first token came, in words and under their names."""
        figures, joined = {}, self.joined_from_caches
        if joined.rows:
            short = self.workers_read_as_text.get("too_short")
            figures["Joined from caches"] = (
                f"{joined.tokens:,} tokens, {joined.recomputed_tokens / joined.tokens:.0%} of them recomputed, "
                f"in {joined.rows} of {self.samples} {self.row_noun}s"
            ) + (f"; short workers read as text: {short}" if short else "")
        elif self.method == "parallel_kv":
            figures["Joined from caches"] = "nothing"
        if self.avg_ttft_sec is not None:
            preparing = f" ({self.avg_cache_prepare_sec or 0:.2f} s to prepare caches)" if joined.rows else ""
            figures["Mean time to first token"] = f"{self.avg_ttft_sec:.2f} s{preparing}"
        return figures

    @property
    def join_warning(self) -> str | None:
        """Why parallel_kv did not do what its name says."""
        if lost := self.workers_read_as_text.get("out_of_memory"):
            return (
                f"{lost} workers were read as text, because there was no memory for their caches. "
                "Lower --concurrency or --gpu_memory_utilization."
            )
        if self.method != "parallel_kv" or self.joined_from_caches.rows or not self.samples:
            return None
        if not self.synthesized_rows:
            return "No cache was joined, because no task reached its synthesizer."
        if not self.min_cached_tokens:
            return "No cache was joined, because no worker had anything to hand on."
        note = (
            f"No cache was joined, because every worker handed on fewer than {self.min_cached_tokens} tokens "
            "(--min_cached_tokens), and was read as text."
        )
        if self.worker_memory_mode in WHOLE_TRANSCRIPTS:
            return note
        return f"{note} --worker_memory_mode full_prompt_output hands on whole transcripts."

    @property
    def incomplete_warning(self) -> str | None:
        if not self.mishaps:
            return None
        note = f"The run is incomplete: {self.unscored_rows} of {self.samples} {self.row_noun}s are not scored yet."
        if self.accuracy_bounds:
            note += f" Its accuracy will be {self.headline}."
        if self.is_replay and "outage" in self.mishaps:
            note += " If the source's workers met the outage, resume the source and replay it again."
        else:
            note += " The same command tries them again."
        causes = list(self.unscored_causes.items())
        said = [f"{count} of them: {message.removesuffix('.')}." for message, count in causes[:_MOST_CAUSES_SHOWN]]
        if others := sum(count for _, count in causes[_MOST_CAUSES_SHOWN:]):
            said.append(f"{others} have other causes, which summary.json lists.")
        return " ".join([note, *said])

    def describe_limits(self) -> str:
        return ", ".join(f"{count} {_LIMITS[limit]}" for limit, count in self.model_limits.items())

    def show_partial(self, share: float) -> str:
        """A figure that only the scored rows go into."""
        return f"{share:.1%} of the scored rows" if self.left_out else f"{share:.1%}"

    @property
    def scores(self) -> dict[str, str]:
        """Each score in words, under its name. The one that counts comes first."""
        measure = "Accuracy" if self.f1 is None else "Exact match"
        measure += f", avg@{self.repeats}" if self.repeats > 1 else ""

        def name(scorer: str) -> str:
            if scorer == "official":
                return f"{measure}, official" if len(self.by_scorer) > 1 else measure
            return f"Accuracy, {_SCORERS.get(scorer, scorer)}"

        named = {name(scorer): score.describe() for scorer, score in ({self.scorer: self} | self.by_scorer).items()}
        return named | ({} if self.f1 is None else {"F1": self.show_partial(self.f1)})

    @property
    def warnings(self) -> list[str]:
        """What a reader must know before trusting the accuracy."""
        search = self.tools.get("search", ToolUse())
        failed = self.failed_searches
        queries = sum(search.backends.values()) + failed
        notes = [self.training_warning] if self.training_warning else []
        if self.corrected_golds:
            notes.append(f"The gold answers of {self.corrected_golds} tasks were corrected afterwards, with rescore.")
        notes += filter(None, [self.incomplete_warning, self.join_warning])
        if self.unpriced_models:
            notes.append(f"The cost leaves out the tokens of {', '.join(self.unpriced_models)}, for lack of prices.")
        if self.failed_searches:
            notes.append(f"{failed} of {queries} search queries failed, because the search service did not answer.")
        if (hindered := self.degraded - self.mishaps.get("outage", 0)) > 0:
            notes.append(
                f"{hindered} {self.row_noun}s found a site down, or were served by a fallback. "
                "They count as they are. The same command with --redo_degraded runs them again."
            )
        if self.redone:
            notes.append(f"{self.redone} scored {self.row_noun}s were given a second try with --redo.")
        if self.tasks_with_dropped_tokens:
            notes.append(
                f"On {self.tasks_with_dropped_tokens} {self.row_noun}s the workers did not fit the synthesizer's "
                "context, so the longest lost their start."
            )
        if cut := self.replies_cut_while_thinking:
            notes.append(f"{cut} replies were cut off before they had said anything. Raise --max_new_tokens.")
        return notes


def label_of(spec: RunSpec) -> RunLabel:
    known = {name: value for name, value in spec.record.items() if value is not None}
    return RunLabel.model_validate(known | {"corrected_golds": len(spec.provenance.corrected_golds)})


def summary_of(run: RunFolder, prices: Values | None = None) -> Summary:
    """From the rows, since summary.json lags behind a run that is going or was killed. `prices` replace the run's."""
    begun = unfinished_charges(run.journal, run.digests)
    return summarize(list(run.digests.values()), run.spec.changed(prices), begun)


def _count_causes(messages: Iterable[str | None]) -> dict[str, int]:
    firsts: dict[str, str] = {}
    counts = Counter(firsts.setdefault(without_particulars(each), each) for each in filter(None, messages))
    return dict(counts.most_common())


def summarize(digests: Sequence[Digest], spec: RunSpec, begun: Iterable[tuple[str, Charge]] = ()) -> Summary:
    """`begun` are the charges of attempts that have no row."""
    label = label_of(spec)
    scored = [digest for digest in digests if digest.correct is not None and digest.workers_correct]
    scorers = dict.fromkeys(scorer for digest in digests for scorer in digest.by_scorer)
    failures = [digest.scoring_error for digest in digests if digest.scoring_error]
    tools: dict[str, ToolUse] = {}
    for digest in digests:
        for name, use in digest.tools.items():
            tools[name] = tools.get(name, ToolUse()) + use
    statuses = Counter(digest.status for digest in digests)
    stopped = [digest for digest in digests if digest.stopped_when_agreed]
    score, prices = Score.of_digests(digests), PriceList(spec)
    charges = [charge for digest in digests for charge in digest.charges]
    spent = [charge for digest in digests for charge in digest.spent(is_replay=label.is_replay)]
    spent += [charge for _, charge in begun]
    errors = _count_causes(digest.error for digest in digests if digest.status == "error")
    kv_cache = sum((digest.kv_cache for digest in digests), CacheUse())
    return Summary(
        **dict(label),
        **dict(score),
        avg_at_k=score.accuracy if label.repeats > 1 else None,
        pass_at_k=pass_at_each_k(digests) if label.repeats > 1 else {},
        usage=sum((digest.usage for digest in digests), Usage()),
        currency=prices.currency,
        prices_listed_for=prices.listed_for,
        unpriced_models=prices.unpriced(charges) if prices.are_known else [],
        mishaps=Counter(digest.mishap for digest in digests if digest.mishap),
        commonest_error=next(iter(errors), None),
        unscored_causes=_count_causes(digest.unscored_because for digest in digests),
        model_limits=Counter(each.model_limit for each in digests if each.model_limit and each.model_limit in _LIMITS),
        redone=sum(digest.was_redone for digest in digests),
        cost=prices.of(charges) if prices.are_known else None,
        spent=prices.of(spent) if prices.are_known else None,
        by_level={
            str(level): Score.of_digests(digest for digest in digests if digest.level == level)
            for level in sorted({digest.level for digest in digests if digest.level is not None})
        },
        status_counts={status: statuses[status] for status in get_args(Status)},
        avg_ttft_sec=mean(digest.ttft_sec for digest in digests),
        avg_cache_prepare_sec=mean(digest.cache_prepare_sec for digest in digests),
        avg_rebuild_sec=mean(digest.rebuild_sec for digest in digests),
        worker_errors=sum(digest.worker_errors for digest in digests),
        mean_worker_accuracy=mean_over_tasks(scored, lambda digest: mean(digest.workers_correct) or 0.0),
        majority_vote_accuracy=mean_over_tasks(scored, lambda digest: digest.majority_correct),
        any_worker_accuracy=mean_over_tasks(scored, lambda digest: any(digest.workers_correct)),
        tokens=Tokens(
            input=sum(digest.input_tokens for digest in digests),
            output=sum(digest.output_tokens for digest in digests),
            prefilled=total(digest.prefilled_tokens for digest in digests),
            cached=total(digest.cached_tokens for digest in digests),
            reasoning=total(digest.reasoning_tokens for digest in digests),
        ),
        tools=dict(sorted(tools.items())),
        empty_searches=sum(use.empty_results for use in tools.values()),
        leaks_blocked=sum(use.leaks_blocked for use in tools.values()),
        failed_searches=tools.get("search", ToolUse()).service_failures,
        scorer=" and ".join(dict.fromkeys(digest.scorer for digest in digests if digest.scorer)) or "official",
        by_scorer={scorer: Score.of_digests(digests, scorer) for scorer in scorers},
        f1=mean_over_tasks(digests, lambda digest: digest.f1),
        without_verdict=len(failures),
        scoring_error=next(iter(failures), None),
        avg_seconds=mean(digest.seconds for digest in digests),
        kv_cache=kv_cache if kv_cache.replies else None,
        synthesized_rows=sum(digest.has_synthesizer for digest in digests),
        joined_from_caches=sum((digest.joined for digest in digests), Joined()),
        workers_read_as_text=Counter(reason for digest in digests for reason in digest.read_as_text),
        paused_tasks=sum(digest.paused_sec > 0 for digest in digests),
        vote_ties=sum(digest.vote_tied for digest in digests),
        stopped_when_agreed=Effort.of(stopped),
        not_stopped=Effort.of([digest for digest in digests if stopped and not digest.stopped_when_agreed]),
        if_stopped_when_agreed=forecasts(digests),
        tasks_with_dropped_tokens=sum(digest.dropped_tokens > 0 for digest in digests),
        degraded=sum(digest.is_degraded for digest in digests),
        replies_cut_while_thinking=sum(digest.replies_cut_while_thinking for digest in digests),
    )
