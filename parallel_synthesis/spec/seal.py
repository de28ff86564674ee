"""Tells this user's own runs from a stranger's, whose settings must not run code here or say where keys go.

A run stores a signature of those settings, made with a secret that stays in the user's home.
"""

import hmac
import os
import secrets
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from parallel_synthesis.spec.base import SEALED
from parallel_synthesis.spec.run import RunSpec
from parallel_synthesis.system.digests import digest

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def seal_of(spec: RunSpec) -> str | None:
    """None where it is not needed, or the secret cannot be kept."""
    if not (values := _sealed_values(spec)):
        return None
    path = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "parallel-synthesis/secret"
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():
            path.write_bytes(secrets.token_bytes())
        if secret := path.read_bytes():
            return hmac.new(secret, digest([spec.provenance.run_id, values]).encode(), "sha256").hexdigest()
    return None


def untrusted(spec: RunSpec) -> dict[str, object]:
    is_own = spec.provenance.seal is not None and spec.provenance.seal == seal_of(spec)
    return {} if is_own else _sealed_values(spec)


def _sealed_values(spec: RunSpec) -> dict[str, object]:
    """Defaults and this machine's own servers are harmless."""
    sealed = (each for each in spec.known().values() if SEALED in each.marks and spec.values[each.name] != each.default)
    values = {each.name: spec.record[each.name] for each in sealed}
    urls = {name: [value] for name, value in values.items() if name.endswith("_url")}
    urls["worker_servers"] = list(filter(None, spec.method.worker_servers))
    return {name: value for name, value in values.items() if not (name in urls and all(map(_is_loopback, urls[name])))}


def _is_loopback(url: str) -> bool:
    return "\\" not in url and "@" not in url and urlsplit(url).hostname in _LOOPBACK
