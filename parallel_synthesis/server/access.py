"""Who may call: programs that have the key, or with no key those on this machine. Never a web page."""

import hmac
import ipaddress
from contextlib import suppress

from starlette.requests import Request

from parallel_synthesis.server.chat_api import ApiError


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def check_access(request: Request, key: str) -> None:
    headers = request.headers
    if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
        raise ApiError(403, "browser_refused", "A web page may not call this server.")
    if key and not hmac.compare_digest(headers.get("authorization", "").encode(), f"Bearer {key}".encode()):
        raise ApiError(401, "invalid_api_key", "The API key is missing or wrong.")
    # A page whose own name has been pointed at this machine counts as of the same origin.
    if not key and not is_loopback(request.url.hostname or ""):
        raise ApiError(403, "host_refused", "With no key, this server answers only as localhost.")
