"""Prices and context lengths of hosted models, from the list that genai-prices ships. Nothing is fetched."""

import datetime
from contextlib import suppress
from typing import Any

from parallel_synthesis.spec.tariff import Rates, Tariff

_RATES = "input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok"


def listed_tariff(model_name: str, base_url: str | None) -> Tariff | None:
    if not (found := _find(model_name, base_url)):
        return None
    provider, model = found
    listed = model.get_prices(datetime.datetime.now(datetime.UTC))
    prices = [getattr(listed, name) for name in _RATES]
    if prices[0] is None or prices[1] is None:
        return None
    prices = [prices[0] if price is None else price for price in prices]
    starts = sorted({0, *(tier.start for price in prices for tier in getattr(price, "tiers", ()))})

    def rates(start: int) -> Rates:
        usual, output, cached, written = (_above(start, price) for price in prices)
        return Rates(usual, output, cached, written, start)

    return Tariff(tuple(map(rates, starts)), provider.name)


def listed_context(model_name: str, base_url: str | None) -> int | None:
    return found[1].context_window if (found := _find(model_name, base_url)) else None


def _find(model_name: str, base_url: str | None) -> tuple[Any, Any] | None:
    """At the provider of that address. Another address is taken for a gateway, unless the model is an open one."""
    if not base_url:
        return None
    from genai_prices.data_snapshot import get_snapshot

    snapshot, provider = get_snapshot(), None
    with suppress(LookupError):
        provider = snapshot.find_provider(None, None, base_url)
    name = model_name.lower().removeprefix("models/")
    is_open = any(sign in name for sign in (":", "gpt-oss", "gemma", "distill"))
    with suppress(LookupError):
        if provider:
            return snapshot.find_provider_model(name, provider, None, None)
        if not is_open:
            return snapshot.find_provider_model(name, None, "litellm", None)  # which takes a maker's prefix too
    return None


def _above(tokens: int, price: Any) -> float:
    tiers = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= tokens]
    return float(tiers[-1] if tiers else getattr(price, "base", price))
