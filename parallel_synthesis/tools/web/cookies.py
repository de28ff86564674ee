"""One agent's cookies, which its visits and its browser share."""

from collections.abc import Iterable, Mapping
from http.cookiejar import Cookie, CookieJar, DefaultCookiePolicy
from typing import Any

import requests
from requests.cookies import create_cookie, get_cookie_header

_NO_DOT = ".local"  # what the jar appends to a host's name that has no dot


class Jar(CookieJar):
    def __init__(self) -> None:
        super().__init__(DefaultCookiePolicy(strict_ns_domain=DefaultCookiePolicy.DomainStrictNonDomain))

    def has_any_for(self, url: str) -> bool:
        return bool(len(self) and get_cookie_header(self, requests.Request("GET", url).prepare()))

    def take(self, cookies: Iterable[Cookie]) -> None:
        for cookie in cookies:
            self.set_cookie(cookie)

    def for_browser(self) -> list[dict[str, Any]]:
        return [
            {
                "name": cookie.name,
                "value": cookie.value or "",
                "domain": cookie.domain.removesuffix(_NO_DOT) if cookie.domain.count(".") == 1 else cookie.domain,
                "path": cookie.path,
                "expires": cookie.expires or -1,
                "secure": cookie.secure,
                "httpOnly": cookie.has_nonstandard_attr("HttpOnly"),
            }
            for cookie in list(self)
        ]

    def take_from_browser(self, cookies: Iterable[Mapping[str, Any]]) -> None:
        self.take(map(_from_browser, cookies))


def _from_browser(given: Mapping[str, Any]) -> Cookie:
    domain = given["domain"]
    cookie: Cookie = create_cookie(
        given["name"],
        given["value"],
        domain=domain if "." in domain else domain + _NO_DOT,
        path=given["path"],
        expires=int(given["expires"]) if given["expires"] > 0 else None,
        secure=given["secure"],
        rest={"HttpOnly": None} if given["httpOnly"] else {},
    )
    cookie.domain_specified = domain.startswith(".")
    return cookie
