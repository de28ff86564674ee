"""The list of benchmarks."""

from parallel_synthesis.benchmarks.aime import Aime2024, Aime2025
from parallel_synthesis.benchmarks.base import Benchmark
from parallel_synthesis.benchmarks.gaia import DemoTasks, Gaia, OwnQuestions
from parallel_synthesis.benchmarks.gpqa import Gpqa
from parallel_synthesis.benchmarks.gsm8k import Gsm8k
from parallel_synthesis.benchmarks.hotpotqa import HotpotQa
from parallel_synthesis.benchmarks.humanevalplus import HumanEvalPlus
from parallel_synthesis.benchmarks.mbppplus import MbppPlus
from parallel_synthesis.benchmarks.medqa import MedQa
from parallel_synthesis.benchmarks.musique import Musique
from parallel_synthesis.benchmarks.squad import Squad
from parallel_synthesis.errors import UserError

BENCHMARKS: tuple[type[Benchmark], ...] = (
    Gaia, Gsm8k, Aime2024, Aime2025, Gpqa, MedQa, HumanEvalPlus, MbppPlus, Squad, HotpotQa, Musique,
)  # fmt: skip
NAMES = tuple(kind.name for kind in BENCHMARKS)
_CHOSEN_BY_OTHER_FLAGS: tuple[type[Benchmark], ...] = (OwnQuestions, DemoTasks)
BY_NAME = {kind.name: kind for kind in BENCHMARKS + _CHOSEN_BY_OTHER_FLAGS}


def benchmark_named(name: str) -> Benchmark:
    if name not in BY_NAME:
        raise UserError(f"This release does not know the benchmark {name}. It has {', '.join(NAMES)}.")
    return BY_NAME[name]()
