"""Keeps local models loaded from one run to the next."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from parallel_synthesis.engines.factory import EnginePlan
from parallel_synthesis.engines.protocol import Engine

if TYPE_CHECKING:
    from parallel_synthesis.engines.factory import LocalBackend
    from parallel_synthesis.kv.lora import Lora


@dataclass
class Keeper:
    """A model is loaded with all that any of its runs will need. Those of a mixed team's workers need nothing."""

    model_name: str
    with_spans: bool
    loras: Mapping[str, Lora]
    """By their checkpoints' revisions."""
    _backends: dict[object, LocalBackend] = field(default_factory=dict)

    async def open(self, plan: EnginePlan) -> Engine:
        if plan.name == "openai":
            return await plan.open()
        settings = plan.settings
        key = plan.name, settings.model_name, plan.model.dtype, plan.model.device, settings.load_in_4bit
        if key not in self._backends:
            is_own = settings.model_name == self.model_name
            loras = list(self.loras.values()) if is_own else []
            self._backends[key] = await plan.load(loras, with_spans=is_own and self.with_spans)
        # Or a run would find prompts that the one before has computed, and seem faster and cheaper than it is.
        self._backends[key].forget_prefixes()
        return plan.engine_on(self._backends[key], is_owner=False)

    async def close(self) -> None:
        while self._backends:
            await self._backends.popitem()[1].close()
