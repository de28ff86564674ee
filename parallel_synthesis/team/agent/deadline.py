"""When an agent must stop working and answer, so that its task's timeout does not cut it off."""

import math
from dataclasses import dataclass, field, replace

from parallel_synthesis.engines.clock import Clock

_MARGIN_SHARE = 0.1
_LONGEST_MARGIN_SEC = 300


@dataclass(frozen=True)
class Deadline:
    at: float = math.inf
    clock: Clock = field(default_factory=Clock)
    timeout_sec: float = math.inf
    margin_sec: float = 0.0
    replies_owed: int = 1
    """Replies that must still fit once the work stops: the agent's answer, and for a worker the synthesizer's too."""

    @classmethod
    def after(cls, timeout_sec: float, clock: Clock) -> "Deadline":
        margin_sec = min(timeout_sec * _MARGIN_SHARE, _LONGEST_MARGIN_SEC)
        return cls(clock.now() + timeout_sec, clock, timeout_sec, margin_sec)

    def for_workers(self) -> "Deadline":
        return replace(self, at=self.at - self.margin_sec, replies_owed=self.replies_owed + 1)

    @property
    def seconds_left(self) -> float | None:
        return None if math.isinf(self.at) else max(self.at - self.clock.now(), 0)

    def seconds_to_work(self, reply_sec: float) -> float | None:
        """Time for tools and further turns, given how long a reply takes. None is no limit."""
        left = self.seconds_left
        return None if left is None else max(left - self.margin_sec - self.replies_owed * reply_sec, 0)

    def allows_a_turn(self, reply_sec: float) -> bool:
        seconds = self.seconds_to_work(reply_sec)
        return seconds is None or seconds > reply_sec
