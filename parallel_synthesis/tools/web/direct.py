"""Fetching a URL ourselves, with every redirect checked."""

import time
from contextlib import closing
from dataclasses import dataclass
from email.message import Message
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.cookies import extract_cookies_to_jar

from parallel_synthesis.errors import PassingError, ToolError
from parallel_synthesis.system.retry import retry_after
from parallel_synthesis.tools.web.addresses import AddressGuard, Target
from parallel_synthesis.tools.web.cookies import Jar
from parallel_synthesis.tools.web.leaks import Copies, Leak
from parallel_synthesis.tools.web.transport import read_body

_MOST_REDIRECTS = 10
_HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; parallel-synthesis)", "Accept": "*/*", "Accept-Encoding": "gzip"}


@dataclass(frozen=True)
class Download:
    url: str
    body: bytes
    media_type: str
    charset: str | None
    file_name: str | None


class TooManyRequests(PassingError):
    def __init__(self, retry_after_sec: float | None) -> None:
        super().__init__("the site answered HTTP 429")
        self.retry_after_sec = retry_after_sec


def download(url: str, guard: AddressGuard, timeout_sec: float, copies: Copies, jar: Jar | None = None) -> Download:
    deadline, jar = time.monotonic() + timeout_sec, Jar() if jar is None else jar
    for _ in range(_MOST_REDIRECTS + 1):
        if copies.hold(url):
            raise Leak
        target = guard.check(url)
        with closing(_open(target, guard.addresses(target), deadline, jar)) as response:
            extract_cookies_to_jar(jar, response.request, response.raw)
            if response.is_redirect:
                url = urljoin(target.url, requests.Session().get_redirect_target(response))
                continue
            if response.status_code == 429:
                raise TooManyRequests(retry_after(response.headers.get("Retry-After")))
            if not response.ok:
                is_passing = response.status_code == 408 or response.status_code >= 500
                raise (PassingError if is_passing else ToolError)(f"the site answered HTTP {response.status_code}")
            headers = Message()
            for name in ("Content-Type", "Content-Disposition"):
                headers[name] = response.headers.get(name, "")
            body = read_body(response, deadline)
        return Download(
            target.url, body, headers.get_content_type(), headers.get_content_charset(), headers.get_filename()
        )
    raise ToolError(f"it redirects more than {_MOST_REDIRECTS} times")


class _Pinned(HTTPAdapter):
    """Connects to a checked address, and still verifies the certificate against the host's name."""

    def __init__(self, address: str) -> None:
        super().__init__()
        self._address = address

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        place, options = super().build_connection_pool_key_attributes(request, verify, cert)
        names = {"server_hostname": place["host"], "assert_hostname": place["host"]}
        return {**place, "host": self._address}, {**options, **(names if place["scheme"] == "https" else {})}


def _open(target: Target, addresses: list[str], deadline: float, jar: Jar) -> requests.Response:
    host = urlsplit(target.url).netloc.rpartition("@")[2]
    # Not through a session, which would add the user's .netrc passwords and read a redirect's whole body.
    request = requests.Request("GET", target.url, headers=_HEADERS | {"Host": host}, cookies=jar).prepare()
    proxies_and_certificates: Any = requests.Session().merge_environment_settings(target.url, {}, True, None, None)
    for address in addresses:
        try:
            return _Pinned(address).send(
                request, timeout=max(deadline - time.monotonic(), 0.01), **proxies_and_certificates
            )
        except requests.ConnectionError:
            if address == addresses[-1] or time.monotonic() > deadline:
                raise
    raise ToolError(f"the host {target.host} was not found")
