"""What a run has spent so far, reply by reply."""

from collections.abc import Callable

from parallel_synthesis.errors import UserError
from parallel_synthesis.runs.store.cost import searches_in, show_cost, usage_of_turn
from parallel_synthesis.runs.store.digest import Digest
from parallel_synthesis.runs.store.writer import RunStore
from parallel_synthesis.transcript.events import Event, Replied, Returned
from parallel_synthesis.transcript.records import Usage


class Spending:
    def __init__(self, store: RunStore) -> None:
        self._prices, self._is_replay = store.spec.cost, store.spec.source.source_run_dir is not None
        self.budget = None if self._prices.budget is None else self._prices.budget / store.spec.scale.num_shards
        self.on_overspent: Callable[[], None] = lambda: None
        self._by_sample = {key: self._prices.of(self.usage_of(digest)) for key, digest in store.digests.items()}
        self._total = sum(self._by_sample.values())
        for journal in store.journal.tasks():
            if start := journal.start:
                for event in journal.read():
                    self.count(start.task_id, event)

    @property
    def total(self) -> float | None:
        """None with no prices."""
        return self._total if self._prices.are_known else None

    @property
    def is_overspent(self) -> bool:
        return self.budget is not None and self._total > self.budget

    @property
    def refusal(self) -> UserError:
        spent, budget = show_cost(self._total), show_cost(self.budget or 0)
        return UserError(f"The budget is used up: {spent} of {budget} is spent. Raise --budget to go on.")

    def usage_of(self, digest: Digest) -> Usage:
        return digest.spent(is_replay=self._is_replay)

    def count(self, sample_id: str, event: Event) -> None:
        if isinstance(event, Replied | Returned):
            usage = (
                usage_of_turn(event.turn) if isinstance(event, Replied) else Usage(searches=searches_in(event.record))
            )
            self._set(sample_id, self._by_sample.get(sample_id, 0) + self._prices.of(usage))
            if self.is_overspent:
                self.on_overspent()

    def settle(self, digest: Digest) -> None:
        """A row's own figure replaces the sum of its events."""
        self._set(digest.sample_id, self._prices.of(self.usage_of(digest)))

    def _set(self, sample_id: str, cost: float) -> None:
        self._total += cost - self._by_sample.get(sample_id, 0)
        self._by_sample[sample_id] = cost
