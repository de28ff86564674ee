"""Every public function here is a tool. The data is invented."""

from typing import Literal

_HIGH_TIDES = {"oban": "06:12", "wick": "11:47"}


def high_tide(port: str) -> dict[str, str]:
    """Get the time of today's high tide.

    Args:
        port: The port's name.
    """
    return {"port": port, "time": _HIGH_TIDES[port.lower()]}


def book_berth(port: Literal["Oban", "Wick"], berth: int, nights: int = 1) -> dict[str, object]:
    """Book a berth.

    Args:
        berth: The berth's number.
    """
    return {"booked": f"{port} {berth}", "price": 30 * nights}
