"""hermes calls and hermes json: ask, judge, and write the files that the original writes."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from parallel_synthesis.callcheck.asking import ask, template_text
from parallel_synthesis.callcheck.hermes.cases import CallsCase, Case, Verdict
from parallel_synthesis.callcheck.hermes.settings import HermesOptions, HermesSettings
from parallel_synthesis.callcheck.rows import ROW_FAULTS, DataRow, fault_of, read_dataset
from parallel_synthesis.engines.factory import EnginePlan
from parallel_synthesis.engines.protocol import Engine, Sampling
from parallel_synthesis.errors import GenerationError, Incomplete, UserError, is_of_infrastructure
from parallel_synthesis.runs.summary import Score
from parallel_synthesis.system.concurrency import for_each
from parallel_synthesis.system.files import write_whole, writing
from parallel_synthesis.system.terminal import counting, say
from parallel_synthesis.team.agent.loop import turn_seed
from parallel_synthesis.transcript.messages import Message

log = logging.getLogger(__name__)


@dataclass
class _Trial:
    number: int
    row: DataRow
    case: Case | None = None
    messages: list[Message] = field(default_factory=list)
    can_pass: bool = False
    reply: str | None = None
    verdict: Verdict | None = None
    is_unscored: bool = False
    """Its request failed, through no fault of the model."""

    def result(self) -> dict[str, Any]:
        assert self.verdict
        fault = self.verdict.fault
        system = {"system": self.messages[0].content} if isinstance(self.case, CallsCase) else {}
        completion = self.reply if fault else self.verdict.parsed
        result = "not scored" if self.is_unscored else "failed" if fault else "passed"
        outcome = {"model_completion": completion, "result": result, "failure_reason": fault}
        return self.row.columns | system | outcome

    def pair(self) -> dict[str, str] | None:
        """Only where the model was wrong, and the reply to prefer is itself right."""
        if not (self.case and self.can_pass and self.verdict and self.verdict.fault and self.reply is not None):
            return None
        first = {turn.role: turn.content for turn in reversed(self.messages)}
        context = {"system": first.get("system", ""), "question": first.get("user", "")}
        return context | {"chosen": self.case.right_reply, "rejected": self.reply}


async def evaluate(kind: type[Case], settings: HermesSettings) -> Score:
    options = settings.evaluation
    if kind is not CallsCase and (options.num_fewshot or options.scratch_pad):
        log.warning("JSON mode sends each row's prompt unchanged, so --num_fewshot and --scratch_pad do nothing.")
    plan = EnginePlan(settings.engine, with_spans=False, fallback_template=template_text(options.chat_template))
    rows = read_dataset(options.dataset_path or kind.dataset)
    rows = rows if options.max_samples < 0 else rows[: options.max_samples]
    trials = [_prepare(number, row, kind, options) for number, row in enumerate(rows)]
    _report_bad_rows(trials)
    with writing(options.output_dir):
        options.output_dir.mkdir(parents=True, exist_ok=True)
    sound = [trial for trial in trials if trial.case]
    engine = await plan.open()

    async def work(trial: _Trial) -> None:
        await _try(trial, engine, options)
        advance("")

    try:
        with counting("row", len(sound)) as advance:
            await for_each(sound, work, options.concurrency)
    finally:  # so that an interrupt or a dead engine keeps the rows that are done
        await engine.close()
        if any(trial.verdict for trial in sound):
            _write([trial for trial in trials if trial.verdict], kind.stem, options)
    score = Score.of_tasks(
        [[None if each.is_unscored else bool(each.verdict and not each.verdict.fault)] for each in trials]
    )
    say(f"pass@1: {score.describe()}")
    if unasked := [trial.verdict.fault for trial in sound if trial.verdict and trial.is_unscored]:
        raise Incomplete(f"{len(unasked)} rows got no reply, and are not scored. The first: {unasked[0]}")
    return score


def _prepare(number: int, row: DataRow, kind: type[Case], options: HermesOptions) -> _Trial:
    try:
        case = kind.model_validate(row.fields())
        own_fault = case.judge(case.right_reply).fault
    except ROW_FAULTS as error:
        return _Trial(number, row, verdict=Verdict(fault=f"{row.place}: {fault_of(error)}"))
    if own_fault:
        log.warning("%s cannot pass, since its own completion fails: %s", row.place, own_fault)
    return _Trial(number, row, case, case.messages(options), can_pass=not own_fault)


def _report_bad_rows(trials: Sequence[_Trial]) -> None:
    faults = [trial.verdict.fault for trial in trials if trial.verdict]
    if len(faults) == len(trials):
        raise UserError(f"{faults[0]}. No row has this task's columns.")
    for fault in faults:
        log.warning("%s. The row counts as failed.", fault)


async def _try(trial: _Trial, engine: Engine, options: HermesOptions) -> None:
    assert trial.case
    seed = turn_seed(options.seed, str(trial.number), trial.case.stem, 0)
    sampling = Sampling(options.max_new_tokens or trial.case.max_new_tokens, options.temperature, seed=seed)
    try:
        reply = await ask(engine, trial.messages, sampling)
        # A model with no such token writes ChatML's end of turn as text, and goes on.
        trial.reply = reply.text.partition("<|im_end|>")[0].strip()
        trial.verdict = trial.case.judge(trial.reply)
        if trial.verdict.fault and reply.finish == "length":
            trial.verdict = Verdict(fault=f"{trial.verdict.fault} (the reply reached --max_new_tokens)")
    except (GenerationError, *ROW_FAULTS) as error:
        trial.verdict, trial.is_unscored = Verdict(fault=str(error)), is_of_infrastructure(error)


def _write(trials: Sequence[_Trial], stem: str, options: HermesOptions) -> None:
    _write_array(options.output_dir / f"{stem}_eval_results.json", [trial.result() for trial in trials])
    if options.dpo:
        _write_array(options.output_dir / f"{stem}_dpo_pairs.json", list(filter(None, map(_Trial.pair, trials))))


def _write_array(path: Path, records: Sequence[object]) -> None:
    write_whole(path, [json.dumps(records, indent=2, default=str).encode(), b"\n"])
    say(f"Wrote {len(records)} to {path}")
