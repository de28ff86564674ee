"""A figure from several rounds."""

from collections.abc import Iterable
from statistics import median

from pydantic import BaseModel


class Spread(BaseModel):
    median: float
    lowest: float
    highest: float

    @classmethod
    def of(cls, values: Iterable[float]) -> "Spread":
        ordered = sorted(values)
        return cls(median=median(ordered), lowest=ordered[0], highest=ordered[-1])

    @classmethod
    def of_ratios(cls, above: Iterable[float], below: Iterable[float]) -> "Spread":
        """Round by round, so that a slow spell of the machine touches both sides."""
        return cls.of(top / bottom for top, bottom in zip(above, below, strict=True))

    def __format__(self, spec: str) -> str:
        return f"{self.median:{spec}} ({self.lowest:{spec}}-{self.highest:{spec}})"
