"""Trying a request again after a failure that may pass."""

from collections.abc import Callable

import tenacity

_BACKOFF = tenacity.wait_exponential(0.5, 8) + tenacity.wait_random(0, 0.25)


def retrying(may_pass: Callable[[BaseException], bool], tries: int, longest_wait_sec: float) -> tenacity.AsyncRetrying:
    """Call the result with a function and its arguments. An error's own `retry_after_sec` replaces the backoff."""

    def wait(state: tenacity.RetryCallState) -> float:
        asked = getattr(state.outcome and state.outcome.exception(), "retry_after_sec", None)
        return min(_BACKOFF(state) if asked is None else asked, longest_wait_sec)

    stop = tenacity.stop_after_attempt(tries)
    return tenacity.AsyncRetrying(retry=tenacity.retry_if_exception(may_pass), stop=stop, wait=wait, reraise=True)


def retry_after(header: str | None) -> float | None:
    """The seconds in a Retry-After header."""
    return float(header) if header and header.replace(".", "", 1).isdecimal() else None
