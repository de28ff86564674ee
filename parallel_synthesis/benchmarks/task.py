"""One question of a benchmark, with all that is needed to answer it and to score the answer."""

from dataclasses import dataclass, replace
from pathlib import Path

from parallel_synthesis.records import CodeTests, Document, Row, gold_key, sample_id


@dataclass(frozen=True)
class Task:
    task_id: str
    question: str
    level: int | None = None
    gold: str | None = None
    attachments: tuple[Path, ...] = ()
    file_names: tuple[str, ...] = ()
    """Only where they are not the attachments' own: in a replay, a file may be gone."""
    gold_aliases: tuple[str, ...] = ()
    tests: CodeTests | None = None
    paragraphs: tuple[Document, ...] = ()
    repeat: int = 1

    @classmethod
    def of(cls, row: Row) -> "Task":
        """With those of its attachments that are still there."""
        return cls(
            row.task_id,
            row.question,
            row.level,
            attachments=tuple(path for path in map(Path, row.file_paths) if path.is_file()),
            file_names=tuple(row.files),
            paragraphs=tuple(row.paragraphs),
            repeat=row.repeat,
        ).with_gold_of(row)

    @property
    def sample_id(self) -> str:
        return sample_id(self.task_id, self.repeat)

    @property
    def files(self) -> list[str]:
        return list(self.file_names) or [path.name for path in self.attachments]

    @property
    def gold_key(self) -> str:
        return gold_key(self.gold, self.gold_aliases, self.tests)

    def with_gold_of(self, row: Row) -> "Task":
        return replace(self, gold=row.gold, gold_aliases=tuple(row.gold_aliases), tests=row.tests)


@dataclass(frozen=True)
class TaskSet:
    benchmark: str
    split: str | None
    revision: str | None
    """The Hub's commit, for tasks that came from there."""
    tasks: list[Task]
    copy_name: str | None = None
    """The file that stands in for the benchmark's own questions. A score on it names it."""
    table: Path | None = None
    """The local file that holds the answers."""
