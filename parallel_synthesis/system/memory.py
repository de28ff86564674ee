"""How much memory this process may still take: the machine's, or less inside a container or a SLURM job."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

# For each version of control groups: its folder, and the names of its limit, its usage, and the page cache in that.
_VERSIONS = {
    "": (".", "memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": (
        "memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def available_bytes(root: Path = Path("/")) -> int:
    return max(min(psutil.virtual_memory().available, *_left_in_groups(root), *_left_in_slurm_job(), 2**62), 0)


def _left_in_groups(root: Path) -> Iterator[int]:
    """A limit may be set on the process's own control group or on any above it."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, name = line.split(":", 2)
            if controller not in _VERSIONS:
                continue
            mount, limit, usage, page_cache = _VERSIONS[controller]
            own = Path(name.lstrip("/"))
            for folder in (root / "sys/fs/cgroup" / mount / each for each in (own, *own.parents)):
                with suppress(OSError, ValueError):  # no such group is mounted here, or its limit is "max"
                    counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    used = int((folder / usage).read_text()) - sum(int(counts.get(kind, 0)) for kind in page_cache)
                    yield int((folder / limit).read_text()) - used


def _left_in_slurm_job() -> Iterator[int]:
    """Some clusters set no control group, and kill a job that is seen to use more."""

    def number(name: str) -> int:
        value = os.environ.get(f"SLURM_{name}", "")
        return int(value) if value.isdecimal() else 0

    if megabytes := number("MEM_PER_NODE") or number("MEM_PER_CPU") * number("CPUS_ON_NODE"):
        yield megabytes * 2**20 - psutil.Process().memory_info().rss
