"""HTTP to the server: retries, and keeping the key out of every message."""

import json
import os
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import openai
import tenacity

from parallel_synthesis.engines.server.failures import Refusal
from parallel_synthesis.errors import ContextOverflow, EngineDead, GenerationError, UserError, describe

_TRIES = 5
_LONGEST_WAIT_SEC = 120
_SHORTEST_KEY = 7  # anything shorter is a placeholder, such as EMPTY, and would match ordinary words
_TIMEOUT_SEC = 1800
_LISTING_TIMEOUT_SEC = 10


class Client:
    def __init__(self, base_url: str) -> None:
        if urlsplit(base_url).scheme not in ("http", "https"):
            raise UserError("--base_url must start with http:// or https://, as in http://localhost:8000/v1.")
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        self._sdk = openai.AsyncOpenAI(
            base_url=base_url, api_key=self._key or "none", max_retries=0, timeout=_TIMEOUT_SEC
        )
        self._headers: dict[str, Any] = {} if self._key else {"Authorization": openai.omit}
        self.host = f"{self._sdk.base_url.host}:{self._sdk.base_url.port or self._sdk.base_url.scheme}"

    async def post(self, path: str, body: dict[str, Any]) -> Any:
        """One request, tried again after a passing failure. Raises Refusal for one that the server will not take."""
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(_is_passing),
            stop=tenacity.stop_after_attempt(_TRIES),
            wait=_pause,
            reraise=True,
        )
        try:
            return await retrying(self._post_once, path, body)
        except openai.APITimeoutError as error:
            raise GenerationError(f"The server did not reply in {_TIMEOUT_SEC} s.") from error
        except openai.APIConnectionError as error:
            if type(error.__cause__).__name__ == "ConnectError":
                raise EngineDead(f"No server answers at {self.host}. Check --base_url.") from error
            raise GenerationError("The server dropped the connection.") from error
        except json.JSONDecodeError as error:
            raise GenerationError(f"The server's reply is not JSON: {describe(error)}") from None

    async def list_models(self) -> list[dict[str, Any]]:
        """Empty if the server has no such list, which is no fault."""
        with suppress(openai.OpenAIError, ValueError, LookupError, TypeError):
            options: Any = {"headers": self._headers, "timeout": _LISTING_TIMEOUT_SEC}
            listing: Any = await self._sdk.get("/models", cast_to=object, options=options)
            return [
                entry for entry in (listing if isinstance(listing, list) else listing["data"]) if type(entry) is dict
            ]
        return []

    async def close(self) -> None:
        await self._sdk.close()

    def error_for(self, refusal: Refusal) -> Exception:
        """The error that says who can act."""
        said = self.quote(refusal)
        if refusal.is_out_of_credit:
            return EngineDead(f"The account at {self.host} has no credit left ({said}).")
        if refusal.is_bad_key:
            return EngineDead(f"The server at {self.host} refused the key in OPENAI_API_KEY ({said}).")
        if refusal.status == 404:
            return EngineDead(f"Check --base_url and the model's name: the server at {self.host} says {said}")
        if refusal.is_overflow:
            return ContextOverflow(f"The prompt is too long for the server ({said}). Set --max_model_len.")
        return GenerationError(f"The server failed a request ({said}).")

    def quote(self, refusal: Refusal) -> str:
        return f"HTTP {refusal.status}: {self.hide_key(refusal.body)}"

    def hide_key(self, said: object) -> str:
        """As one short line."""
        return self.without_key(" ".join(str(said).split()))[:300]

    def without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if len(self._key) >= _SHORTEST_KEY else text

    async def _post_once(self, path: str, body: dict[str, Any]) -> Any:
        try:
            response = await self._sdk.post(path, body=body, cast_to=object, options={"headers": self._headers})
        except openai.APIStatusError as error:
            raise Refusal(error.status_code, error.body or error.message, _retry_after(error)) from None
        if refusal := Refusal.inside(response):
            raise refusal
        return response


def _is_passing(error: BaseException) -> bool:
    return error.is_passing if isinstance(error, Refusal) else isinstance(error, openai.APIConnectionError)


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    if isinstance(error, Refusal) and error.retry_after_sec is not None:
        return min(error.retry_after_sec, _LONGEST_WAIT_SEC)
    return (tenacity.wait_exponential(0.5, 8) + tenacity.wait_random(0, 0.25))(state)


def _retry_after(error: openai.APIStatusError) -> float | None:
    with suppress(ValueError):
        return max(float(error.response.headers.get("retry-after", "")), 0)
    return None
