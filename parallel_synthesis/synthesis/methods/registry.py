"""The list of methods."""

from parallel_synthesis.errors import UserError
from parallel_synthesis.synthesis.methods.base import Method
from parallel_synthesis.synthesis.methods.baseline import Baseline
from parallel_synthesis.synthesis.methods.parallel_kv import ParallelKv
from parallel_synthesis.synthesis.methods.text_mas import TextMas
from parallel_synthesis.synthesis.methods.vote import Vote
from parallel_synthesis.synthesis.settings import MethodSettings

METHODS: dict[str, Method] = {method.name: method for method in (Baseline(), Vote(), TextMas(), ParallelKv())}


def check_flags(settings: MethodSettings) -> None:
    """Refuses a flag that the method has no use for."""
    method, num_workers = METHODS[settings.method], settings.parallel_kv_num_parallel_agents
    if settings.worker_memory_mode not in (None, "final_output") and not method.has_synthesizer:
        raise UserError(f"--worker_memory_mode is for a synthesizer, which --method {method.name} has none of.")
    if (settings.stop_when_agreed or settings.worker_approaches == "varied") and not method.has_workers:
        flag = "stop_when_agreed" if settings.stop_when_agreed else "worker_approaches"
        raise UserError(f"--{flag} is for workers, which --method {method.name} has none of.")
    if (settings.stop_when_agreed or 0) > num_workers:
        raise UserError(f"--stop_when_agreed {settings.stop_when_agreed} is more than the {num_workers} workers.")
