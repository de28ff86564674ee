"""From a URL to its text: Jina Reader, then a direct fetch."""

import asyncio
import mimetypes
import re
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from pydantic import BaseModel

from parallel_synthesis.errors import ServiceError, ToolError
from parallel_synthesis.temporary import temporary_folder
from parallel_synthesis.text_files import decode_declared
from parallel_synthesis.tools.readers.formats import HTML, TEXT, format_of, known_format
from parallel_synthesis.tools.reading import FileReader
from parallel_synthesis.tools.settings import Environment
from parallel_synthesis.tools.web.addresses import AddressGuard, Refused, Target
from parallel_synthesis.tools.web.direct import Download, download
from parallel_synthesis.tools.web.jina import JinaReader
from parallel_synthesis.tools.web.leaks import Copies
from parallel_synthesis.tools.web.transport import NETWORK_ERRORS, in_thread, name_failure

_LONGEST_PAGE_CHARS = 3_000_000
_GONE = re.compile(r"HTTP (404|410)")
_MEDIA_TYPES = {
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": ".xlsx",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": ".docx",
    "application/vnd.openxmlformats-officedocument.presentationml.presentation": ".pptx",
    "application/xhtml+xml": ".html",
}


class Page(BaseModel):
    url: str
    """Where it came from in the end."""
    text: str
    backend: str


class Pages:
    def __init__(self, environment: Environment, guard: AddressGuard, reader: FileReader) -> None:
        self._environment = environment
        self._guard = guard
        self._reader = reader
        self._jina = JinaReader(environment)

    async def get(self, target: Target, copies: Copies) -> Page:
        routes: dict[str, Callable[[str], Awaitable[Page]]] = {
            "Jina Reader": self._through_jina,
            "direct fetch": partial(self._directly, copies),
        }
        if target.is_allowed and self._environment.jina_url == Environment().jina_url:
            del routes["Jina Reader"]  # a private address is none of the public service's business
        elif format_of(urlsplit(target.url).path) not in (TEXT, HTML):
            routes = dict(reversed(routes.items()))  # our readers keep more of a file
        faults, is_outage = [], False
        for name, route in routes.items():
            try:
                page = await route(target.url)
            except Refused:
                raise
            except ToolError as error:
                faults.append(f"{name}: {str(error).rstrip('.')}")
                is_outage |= isinstance(error, ServiceError)
                continue
            if len(page.text) > _LONGEST_PAGE_CHARS:
                page.text = f"{page.text[:_LONGEST_PAGE_CHARS]}\n[The rest is past the limit for a page.]"
            return page
        said = f"it could not be read ({'; '.join(faults)})"
        # A page that is gone would have failed with the service up too.
        raise ServiceError(said) if is_outage and not _GONE.search(said) else ToolError(said)

    async def _through_jina(self, url: str) -> Page:
        text, source = await self._jina.read(url)
        return Page(url=source, text=text, backend="jina")

    async def _directly(self, copies: Copies, url: str) -> Page:
        timeout = self._environment.direct_visit_timeout
        try:
            found = await in_thread(partial(download, url, self._guard, timeout, copies), timeout)
        except NETWORK_ERRORS as error:
            raise ToolError(name_failure(error)) from None
        with temporary_folder() as folder:
            path = Path(folder, f"download{_suffix(found)}")
            await asyncio.to_thread(_save, found, path)
            text = await self._reader.read(path, base_url=found.url)
        if not text.strip():
            raise ToolError("the page has no text; it may need JavaScript")
        return Page(url=found.url, text=text, backend="direct")


def _save(found: Download, path: Path) -> None:
    is_text = format_of(path.name) in (TEXT, HTML) or path.suffix in (".csv", ".tsv")
    path.write_bytes(decode_declared(found.body, found.charset).encode("utf-8", "replace") if is_text else found.body)


def _suffix(found: Download) -> str:
    """Servers often give a file a vague or wrong type, so its name comes first, unless a web page came back."""
    if found.body.startswith(b"%PDF-"):
        return ".pdf"
    by_type = _MEDIA_TYPES.get(found.media_type) or mimetypes.guess_extension(found.media_type) or ""
    if format_of(f"file{by_type}") is HTML:
        return ".html"
    names = [found.file_name or "", urlsplit(found.url).path, f"file{by_type}"]
    return next((PurePosixPath(name).suffix.lower() for name in names if known_format(name)), ".txt")
