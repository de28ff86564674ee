"""The list of benchmarks."""

from parallel_synthesis.errors import UserError
from parallel_synthesis.tasks.aime import Aime2024, Aime2025
from parallel_synthesis.tasks.base import Benchmark
from parallel_synthesis.tasks.browsecomp import BrowseComp
from parallel_synthesis.tasks.frames import Frames
from parallel_synthesis.tasks.gaia import DemoTasks, Gaia, OwnQuestions
from parallel_synthesis.tasks.gpqa import Gpqa
from parallel_synthesis.tasks.gsm8k import Gsm8k
from parallel_synthesis.tasks.hle import Hle
from parallel_synthesis.tasks.hotpotqa import HotpotQa
from parallel_synthesis.tasks.humanevalplus import HumanEvalPlus
from parallel_synthesis.tasks.mbppplus import MbppPlus
from parallel_synthesis.tasks.medqa import MedQa
from parallel_synthesis.tasks.musique import Musique
from parallel_synthesis.tasks.squad import Squad

BENCHMARKS: tuple[type[Benchmark], ...] = (
    Gaia, Gsm8k, Aime2024, Aime2025, Gpqa, MedQa, HumanEvalPlus, MbppPlus, Squad, HotpotQa, Musique,
    BrowseComp, Hle, Frames,
)  # fmt: skip
NAMES = tuple(kind.name for kind in BENCHMARKS)
_CHOSEN_BY_OTHER_FLAGS: tuple[type[Benchmark], ...] = (OwnQuestions, DemoTasks)
BY_NAME = {kind.name: kind for kind in BENCHMARKS + _CHOSEN_BY_OTHER_FLAGS}


def benchmark_named(name: str) -> Benchmark:
    if name not in BY_NAME:
        raise UserError(f"--benchmark must be one of {', '.join(NAMES)}, not {name}.")
    return BY_NAME[name]()
