"""What a stored run adds to the settings that are already known."""

from collections.abc import Collection
from typing import Any

from parallel_synthesis.errors import UserError
from parallel_synthesis.spec.base import HIDDEN, NOT_CARRIED, For, Mark
from parallel_synthesis.spec.run import RunSettings, RunSpec, Values
from parallel_synthesis.spec.seal import untrusted


def carried(stored: RunSpec, later: Values, origin: str, without: Collection[Mark] = ()) -> dict[str, Any]:
    """`later`, and the stored run's value of each other setting, unless it has such a mark or has lapsed."""
    known, skipped = RunSettings.known(), {*later, *stored.provenance.unrecorded}
    kept = {
        name: stored.values[name]
        for name, each in known.items()
        if name not in skipped and not any(mark in each.marks for mark in (NOT_CARRIED, *without))
    }
    defaults, then = {name: each.default for name, each in known.items()}, _with_facts(stored.values)
    while True:
        now = _with_facts({**defaults, **kept, **later})
        changed = {name for name in now if now[name] != then[name]}
        reasons = {name: [mark for mark in known[name].marks if isinstance(mark, For)] for name in kept}
        if not (lapsed := [name for name in kept if any(changed.intersection(each.names) for each in reasons[name])]):
            break
        kept = {name: value for name, value in kept.items() if name not in lapsed}
    if foreign := [f"--{name} {value}" for name, value in untrusted(stored).items() if name in kept]:
        raise UserError(
            f"{origin} was not made by you on this machine, so it cannot run code here or say where your keys go. "
            f"If you trust them, pass these yourself: {' '.join(foreign)}"
        )
    if masked := [name for name, value in kept.items() if isinstance(value, str) and f'"{HIDDEN}"' in value]:
        raise UserError(f"{origin} stores no key, so pass --{masked[0]} again.")
    return {**kept, **later}


def _with_facts(values: Values) -> dict[str, Any]:
    return {**values, "is_server": values["engine"] == "openai"}
