"""BrowseComp: facts that are hard to find on the web (Wei et al., 2025). Its questions must never be republished."""

import base64
import hashlib
from itertools import cycle

from parallel_synthesis.tasks.base import Columns, Filled
from parallel_synthesis.tasks.kinds.judged import MATCHING_RULE, JudgedBenchmark
from parallel_synthesis.tasks.task import Task
from parallel_synthesis.tools.web.leaks import Copies


class BrowseCompRow(Columns):
    problem: Filled
    answer: Filled
    canary: Filled | None = None
    """The password of the other two. A decrypted copy has no such column."""

    def task(self, task_id: str) -> Task:
        if self.canary is None and " " not in self.problem:
            raise ValueError("the problem is encrypted, and the canary column with its password is missing")
        return Task(task_id, self._readable(self.problem), gold=self._readable(self.answer))

    def _readable(self, cell: str) -> str:
        if self.canary is None or " " in self.problem:  # base64 has no spaces, and every question has
            return cell
        pad = cycle(hashlib.sha256(self.canary.encode()).digest())
        try:
            return bytes(byte ^ next(pad) for byte in base64.b64decode(cell, validate=True)).decode()
        except ValueError:
            raise ValueError("its canary does not decrypt it") from None


class BrowseComp(JudgedBenchmark):
    name = "browsecomp"
    title = "BrowseComp"
    address = "https://openaipublic.blob.core.windows.net/simple-evals/browse_comp_test_set.csv"
    columns = BrowseCompRow
    judge_rule = MATCHING_RULE
    copies = Copies(anywhere=r"browse[-_]?comp(?![a-z])|simple[-_]evals")
