"""Prices a run's charges, each at its own model's rates."""

from collections.abc import Iterable
from dataclasses import dataclass

from parallel_synthesis.engines.server.catalogue import listed_tariff
from parallel_synthesis.spec.run import RunSpec
from parallel_synthesis.spec.tariff import Tariff
from parallel_synthesis.spec.workers import settings_by_worker
from parallel_synthesis.transcript.usage import Charge


@dataclass(frozen=True)
class PriceList:
    spec: RunSpec

    @property
    def are_known(self) -> bool:
        """Whether the run has a cost at all."""
        return bool(self._tariffs_in_use) or self.spec.cost.price_search is not None

    @property
    def currency(self) -> str:
        """Prices that stand beside listed ones are taken to be in dollars too."""
        return "USD" if any(tariff.listed_for for tariff in self._tariffs_in_use) else ""

    @property
    def listed_for(self) -> list[str]:
        return sorted({tariff.listed_for for tariff in self._tariffs_in_use if tariff.listed_for})

    def of(self, charges: Iterable[Charge]) -> float:
        """Tokens that have no price count as nothing. `unpriced` names them."""
        total = 0.0
        for charge in charges:
            tariff = self.tariff_of(charge)
            total += tariff.of(charge.usage, charge.prompt_tokens) if tariff else 0
            total += (self.spec.cost.price_search or 0) * charge.usage.searches / 1e3
        return total

    def unpriced(self, charges: Iterable[Charge]) -> list[str]:
        lacking = (each for each in charges if each.usage.input_tokens and not self.tariff_of(each))
        return sorted(set(map(self._model_of, lacking)))

    def tariff_of(self, charge: Charge) -> Tariff | None:
        model, flags = self._model_of(charge), self.spec.cost
        is_helper, is_own = charge.purpose in ("judge", "vision"), model == self.spec.engine.model_name
        given = flags.tariff_for(charge.purpose) if is_helper else None
        return given or (flags.tariff_for("answer") if is_own else None) or self.spec.provenance.tariffs.get(model)

    def _model_of(self, charge: Charge) -> str:
        workers = self.spec.inputs.worker_model_name if charge.purpose == "workers" else None
        return charge.model or workers or self.spec.engine.model_name

    @property
    def _tariffs_in_use(self) -> list[Tariff]:
        spec = self.spec
        helpers = spec.cost.tariff_for("judge"), spec.cost.tariff_for("vision")
        own = spec.cost.tariff_for("answer")
        stored = (each for name, each in spec.provenance.tariffs.items() if not own or name != spec.engine.model_name)
        return list(filter(None, [own, *helpers, *stored]))


def with_tariffs(spec: RunSpec, *earlier: RunSpec | None) -> RunSpec:
    """Those that the `earlier` runs have for a model stay, so that a newer list changes no stored cost."""
    engine, scoring, tools = spec.engine, spec.scoring, spec.tools
    hosted = {
        scoring.judge_model: scoring.judge_base_url or engine.base_url,
        tools.vision_model: tools.vision_base_url,
        engine.model_name: engine.base_url,
    }
    crew = [own for own in settings_by_worker(spec) if own.engine.model_name != engine.model_name]
    hosted |= {own.engine.model_name: own.engine.base_url for own in crew}
    tariffs = {name: found for name, url in hosted.items() if name and (found := listed_tariff(name, url))}
    for run in filter(None, earlier):
        tariffs |= run.provenance.tariffs
        if (given := run.cost.tariff_for("answer")) and run.engine.model_name != engine.model_name:
            tariffs[run.engine.model_name] = given
    tariffs |= {own.engine.model_name: given for own in crew if (given := own.cost.tariff_for("answer"))}
    used = {*hosted, spec.inputs.worker_model_name}
    return spec.changed(tariffs={name: tariff for name, tariff in tariffs.items() if name in used})
