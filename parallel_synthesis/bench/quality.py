"""How well a synthesizer reads its workers, on held-out synthetic problems, through the product's own path."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import BaseModel

from parallel_synthesis.agent.settings import AgentSettings
from parallel_synthesis.analysis.summary import Score
from parallel_synthesis.bench.conditions import MAJORITY, Condition, conditions_for
from parallel_synthesis.benchmarks.gaia import Gaia, is_right
from parallel_synthesis.benchmarks.voting import majority
from parallel_synthesis.concurrency import for_each
from parallel_synthesis.engines.factory import EnginePlan
from parallel_synthesis.engines.protocol import Span
from parallel_synthesis.engines.settings import EngineSettings
from parallel_synthesis.errors import UserError
from parallel_synthesis.records import PromptVersion
from parallel_synthesis.synthesis.method_config import MethodConfig, precedent_of
from parallel_synthesis.synthesis.prompting import choose_prompting
from parallel_synthesis.synthesis.rebuild import rebuild
from parallel_synthesis.synthesis.solver import Question, Solver
from parallel_synthesis.synthesis.synthesizer_input import Branch
from parallel_synthesis.task_log import TaskLog
from parallel_synthesis.terminal import counting
from parallel_synthesis.tools.toolbox import TaskTools
from parallel_synthesis.training.examples import problem_toolbox
from parallel_synthesis.training.problems import KINDS, Problem, generate

_PAIRS_AT_ONCE = 12
_UNLIMITED_GB = 2**20  # a pair holds one problem's spans while it waits for the other's


@dataclass(frozen=True)
class QualityOptions:
    """What is measured."""

    parallel_kv_load_dir: tuple[str, ...] = ()
    """Checkpoints: up to one for each layout, and one trained with --method text_mas."""
    problems: int = 200
    """Held-out problems, in equal shares of the four kinds."""
    only: tuple[str, ...] = ()
    """Rows of the table to measure, by name; by default all."""
    seed: int = 42
    """Decides the problems. Decoding is greedy."""
    max_new_tokens: int = 40
    """Raise it for a model that thinks first."""
    all_tools: bool = False
    """List all four tools in the prompt, as with train --all_tools."""
    prompts: Path | None = None
    """Templates that replace the built-in prompts."""
    prompt_version: PromptVersion | None = None
    """The built-in prompts: by default the checkpoint's, else the newest."""
    json: bool = False
    """Also print one JSON object, as the last line."""

    def __post_init__(self) -> None:
        if self.problems < 1:
            raise UserError("--problems must be at least 1.")


@dataclass(frozen=True)
class QualitySettings:
    """Measure synthesis on held-out synthetic problems: text against caches, trained and not, with controls."""

    quality: QualityOptions = field(default_factory=QualityOptions)
    engine: EngineSettings = field(default_factory=EngineSettings)


class ConditionResult(Score):
    by_kind: dict[str, Score]
    predictions: list[str | None]


class Quality(BaseModel):
    model_name: str
    engine: str
    problems: int
    seed: int
    conditions: dict[str, ConditionResult]


@dataclass(frozen=True)
class _Prepared:
    number: int
    question: Question
    branches: list[Branch]
    anchor: Span | None


async def measure_quality(settings: QualitySettings) -> Quality:
    options = settings.quality
    agent = AgentSettings(max_tool_steps=0, max_new_tokens=options.max_new_tokens, temperature=0)
    plan = EnginePlan(replace(settings.engine, span_memory_gb=_UNLIMITED_GB), with_spans=True)
    checkpoints = [plan.load_checkpoint(name) for name in options.parallel_kv_load_dir]
    conditions = conditions_for(checkpoints, options.only)
    prompts = choose_prompting(plan, options.prompts, options.prompt_version, [*map(precedent_of, checkpoints)]).prompts
    # In pairs, which lend each other their caches for the control; an odd count gets one more as a lender.
    problems = generate("test", options.problems + options.problems % 2, options.seed)
    predictions: dict[str, dict[int, str | None]] = {condition.name: {} for condition in conditions}
    engine = await plan.open(list(dict.fromkeys(lora for c in conditions for lora in c.config.loras)))
    solver = Solver(engine, MethodConfig("parallel_kv", layout="anchored"), prompts, agent)

    async def measure_pair(first: int) -> None:
        async with AsyncExitStack() as held:
            pair = [await _prepare(solver, n, problems[n], tools, held) for n in (first, first + 1)]

            async def measure(trial: tuple[Condition, _Prepared, _Prepared]) -> None:
                condition, own, other = trial
                predictions[condition.name][own.number] = await _predict(solver, condition, own, other)

            trials = [(condition, own, other) for condition in conditions for own, other in (pair, pair[::-1])]
            await for_each(trials, measure, 2)
        advance("")

    try:
        with (
            problem_toolbox(all_tools=options.all_tools).for_task() as tools,
            counting("pair", len(problems) // 2) as advance,
        ):
            await for_each(range(0, len(problems), 2), measure_pair, _PAIRS_AT_ONCE)
    finally:
        await engine.close()
    scored = problems[: options.problems]
    results = {name: _result(scored, [found[n] for n in range(len(scored))]) for name, found in predictions.items()}
    results[MAJORITY] = _result(scored, [majority(problem.short_answers, Gaia().are_same) for problem in scored])
    return Quality(
        model_name=settings.engine.model_name,
        engine=plan.name,
        problems=len(scored),
        seed=options.seed,
        conditions=results,
    )


async def _prepare(solver: Solver, number: int, problem: Problem, tools: TaskTools, held: AsyncExitStack) -> _Prepared:
    question = Question(str(number), problem.question, [], tools)
    opening = solver.opening(question)
    rebuilt = rebuild(solver, opening, problem.workers(opening, solver.prompts), "final_output", use_tokens=False)
    return _Prepared(number, question, *await held.enter_async_context(rebuilt))


async def _predict(solver: Solver, condition: Condition, own: _Prepared, other: _Prepared) -> str | None:
    solver = replace(solver, config=condition.config)
    branches = other.branches if condition.caches == "other" else own.branches
    anchor = own.anchor if condition.config.layout == "anchored" else None
    synthesizer_input = solver.input_builder.build(solver.opening(own.question), branches, anchor)
    if condition.caches == "none" and synthesizer_input.memory:
        synthesizer_input = replace(synthesizer_input, memory=replace(synthesizer_input.memory, spans=[], mapper=None))
    record = await solver.run_synthesizer(replace(own.question, log=TaskLog()), synthesizer_input)
    if record.error:
        raise UserError(f"{condition.name} failed on a problem: {record.error}")
    return record.final_answer


def _result(problems: Sequence[Problem], predictions: list[str | None]) -> ConditionResult:
    verdicts = [
        (problem.kind, is_right(said, problem.gold)) for problem, said in zip(problems, predictions, strict=True)
    ]
    return ConditionResult(
        **dict(Score.of(right for _, right in verdicts)),
        by_kind={kind: Score.of(right for of_kind, right in verdicts if of_kind == kind) for kind in KINDS},
        predictions=predictions,
    )
