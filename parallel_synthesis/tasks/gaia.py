"""GAIA (Mialon et al., 2023), and other questions under its rules. `gaia_files.py` loads them, with attachments."""

from parallel_synthesis.gaia.scorer import are_same, is_right
from parallel_synthesis.spec.tools import TOOL_NAMES
from parallel_synthesis.tasks.base import Benchmark, HubDataset, Mark
from parallel_synthesis.tasks.kinds.short import SHORT_ANSWER
from parallel_synthesis.tasks.task import Task
from parallel_synthesis.tools.web.leaks import Copies, LeakGuard


class Gaia(Benchmark):
    name = "gaia"
    title = "GAIA"
    hub = HubDataset("gaia-benchmark/GAIA", "validation")
    answers = SHORT_ANSWER
    tools = TOOL_NAMES
    # Elsewhere, Gaia is a space telescope, which questions may be about.
    copies = Copies(anywhere=r"gaia[-_]+benchmark", on_the_hub="gaia")

    async def mark(self, answer: str, task: Task) -> Mark:
        return Mark(is_right(answer, task.gold))

    def are_same(self, answer: str, other: str) -> bool:
        return are_same(answer, other)


class OwnQuestions(Gaia):
    name = "custom"
    title = "from your own file"

    def leak_guard(self, task: Task) -> LeakGuard:
        """A page that holds such a question is a fair source. The file may be from GAIA, so its copies count."""
        return LeakGuard(copies=self.copies)


class DemoTasks(OwnQuestions):
    name = "demo"
    title = "invented demo tasks, not GAIA"
