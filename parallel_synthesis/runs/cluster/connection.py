"""Joining a Ray cluster, or starting one that keeps to this machine."""

import logging
import os
import socket

from parallel_synthesis.errors import UserError, describe

_CONNECT_SEC = 10


def connect(address: str | None) -> None:
    # Before Ray is imported, which reads these once.
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address is None:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # despite its name, "loopback only" on Linux too
        os.environ.setdefault("RAY_worker_niceness", "0")  # or anything else on the machine starves the engines
    import ray

    if address is None:
        from unittest.mock import patch  # here, since every run imports this module

        # Even with the dashboard and usage reports off, this process would ask clouds' metadata addresses
        # which cloud it is on. Ray has no switch for that, and actors do not need the process.
        with patch("ray._private.node.Node.start_api_server"):
            ray.init("local", include_dashboard=False, logging_level=logging.ERROR)
        return
    try:
        _knock(address)
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError) as error:
        raise UserError(f"No Ray cluster answers at --ray_address {address}: {describe(error)[:200]}") from error


def _knock(address: str) -> None:
    """Ray itself would retry a wrong address for many minutes."""
    if address != "auto":
        host, _, port = address.removeprefix("ray://").rpartition(":")
        if not port.isdecimal():
            raise ValueError("give HOST:PORT, or auto")
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SEC).close()
