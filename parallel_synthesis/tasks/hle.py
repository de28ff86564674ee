"""Humanity's Last Exam (Phan et al., 2025). Its questions must never be republished."""

import base64
import mimetypes
import re
from pathlib import Path

from parallel_synthesis.system.digests import digest
from parallel_synthesis.system.files import write_whole
from parallel_synthesis.system.hub import cache_folder
from parallel_synthesis.tasks.base import Columns, Filled, HubDataset
from parallel_synthesis.tasks.kinds.judged import MATCHING_RULE, JudgedBenchmark
from parallel_synthesis.tasks.task import Task
from parallel_synthesis.tools.web.leaks import Copies

_DATA_URL = re.compile(r"data:(image/[\w.+-]+);base64,(.+)", re.DOTALL)


class HleRow(Columns):
    question: Filled
    """With its options, if it has any."""
    answer: Filled
    image: str = ""

    def task(self, task_id: str) -> Task:
        return Task(task_id, self.question, gold=self.answer, attachments=(self._picture(),) if self.image else ())

    def _picture(self) -> Path:
        if not (match := _DATA_URL.fullmatch(self.image)):
            raise ValueError("image: it must be a picture as a data: URL")
        path = cache_folder("hle", digest(self.image)) / f"figure{mimetypes.guess_extension(match[1]) or '.png'}"
        if not path.exists():
            write_whole(path, [base64.b64decode(match[2])])
        return path


class Hle(JudgedBenchmark):
    name = "hle"
    title = "Humanity's Last Exam"
    hub = HubDataset("cais/hle", "test")
    columns = HleRow
    judge_rule = MATCHING_RULE
    copies = Copies(
        anywhere=r"cais/hle|lastexam\.ai|humanity\W?s?[-_+]?last[-_+]?exam", on_data_hosts=r"(?<![a-z])hle(?![a-z])"
    )
