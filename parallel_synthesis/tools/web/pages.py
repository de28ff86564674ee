"""From a URL to its text, and its file if it is no web page: by Jina Reader, a direct fetch, or the archive."""

import asyncio
import datetime
import mimetypes
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from pydantic import BaseModel

from parallel_synthesis.documents.formats import HTML, TEXT, format_of, known_format
from parallel_synthesis.documents.reading import FileReader
from parallel_synthesis.errors import ServiceError, ToolError
from parallel_synthesis.spec.tools import Environment
from parallel_synthesis.system.temporary import temporary_folder
from parallel_synthesis.system.text_files import decode_declared
from parallel_synthesis.tools.cache import ToolCache
from parallel_synthesis.tools.web.addresses import AddressGuard, Refused, Target
from parallel_synthesis.tools.web.archive import Archive
from parallel_synthesis.tools.web.direct import Download, download
from parallel_synthesis.tools.web.jina import JinaReader
from parallel_synthesis.tools.web.leaks import Copies
from parallel_synthesis.tools.web.transport import NETWORK_ERRORS, in_thread, name_failure
from parallel_synthesis.tools.web.video import describe_video, is_video_host

_MORE_THAN_TEXT = re.compile(r"\ATitle: *\n|^Number of Pages: |\[Video \d", re.MULTILINE)
_GONE = re.compile(r"HTTP (404|410)")
_MEDIA_TYPES = {
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": ".xlsx",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": ".docx",
    "application/vnd.openxmlformats-officedocument.presentationml.presentation": ".pptx",
    "application/xhtml+xml": ".html",
}


class FetchedFile(BaseModel):
    name: str
    digest: str
    """The tool cache has its bytes under this."""


class Page(BaseModel):
    url: str
    """Where it came from in the end."""
    text: str
    backend: str
    file: FetchedFile | None = None
    unreadable: str = ""
    """Why the file has no text. Python may still make something of it."""
    video: str = ""
    archived_on: datetime.date | None = None


class Pages:
    def __init__(self, environment: Environment, guard: AddressGuard, reader: FileReader, cache: ToolCache) -> None:
        self._environment = environment
        self._guard = guard
        self._reader = reader
        self._jina = JinaReader(environment)
        self._archive = Archive(environment, guard)
        self._cache = cache

    async def get(self, target: Target, copies: Copies) -> Page:
        is_direct_first = names_a_file(target.url) or is_video_host(target.url)
        routes: dict[str, Callable[[str], Awaitable[Page]]] = {
            "Jina Reader": self._through_jina if is_direct_first else partial(self._through_jina_first, copies),
            "direct fetch": partial(self._directly, copies),
        }
        if target.is_allowed and self._environment.jina_url == Environment().jina_url:
            del routes["Jina Reader"]  # a private address is none of the public service's business
        elif is_direct_first:
            routes = dict(reversed(routes.items()))  # our readers keep more of a file
        faults, is_outage, unread = [], False, None
        for name, route in routes.items():
            try:
                page = await route(target.url)
            except Refused:
                raise
            except ToolError as error:
                faults.append(f"{name}: {str(error).rstrip('.')}")
                is_outage |= isinstance(error, ServiceError)
                continue
            if not page.unreadable:
                return page.model_copy(update={"file": unread.file}) if unread else page
            unread = page
        if unread:
            return unread
        said = f"it could not be read ({'; '.join(faults)})"
        # A page that is gone would have failed with the service up too.
        raise ServiceError(said) if is_outage and not _GONE.search(said) else ToolError(said)

    async def archived(self, target: Target, day: datetime.date, copies: Copies) -> Page:
        found, made = await self._archive.copy_of(target, day, copies)
        page = await self._read(found, copies)
        page.backend, page.archived_on = "archive", made
        return page

    async def _through_jina(self, url: str) -> Page:
        text, source = await self._jina.read(url)
        return Page(url=source, text=text, backend="jina")

    async def _through_jina_first(self, copies: Copies, url: str) -> Page:
        """Jina gives only text. If that came from a file or a video's page, our own fetch has more to offer."""
        page = await self._through_jina(url)
        if _MORE_THAN_TEXT.search(page.text):
            with suppress(ToolError):
                direct = await self._directly(copies, url)
                if direct.file:
                    return direct if direct.text else page.model_copy(update={"file": direct.file})
                page.video = direct.video
        return page

    async def _directly(self, copies: Copies, url: str) -> Page:
        timeout = self._environment.direct_visit_timeout
        try:
            found = await in_thread(partial(download, url, self._guard, timeout, copies), timeout)
        except NETWORK_ERRORS as error:
            raise ToolError(name_failure(error)) from None
        return await self._read(found, copies)

    async def _read(self, found: Download, copies: Copies) -> Page:
        page, suffix = Page(url=found.url, text="", backend="direct"), _suffix(found)
        is_file = format_of(f"file{suffix}") is not HTML and bool(found.body.strip())
        with temporary_folder() as folder:
            path = Path(folder, f"download{suffix}")
            await asyncio.to_thread(_save, found, path)
            try:
                page.text = await self._reader.read(path, base_url=found.url)
            except ToolError as error:
                if not is_file:
                    raise
                page.unreadable = str(error)
            if is_file:
                digest = await asyncio.to_thread(self._cache.keep_file, found.body)
                page.file = FetchedFile(name=_name(found, suffix), digest=digest)
            else:
                page.video = await self._video_in(path, found.url, copies)
        if not (page.text.strip() or page.video or page.file):
            raise ToolError("the page has no text; it may need JavaScript")
        return page

    async def _video_in(self, page: Path, url: str, copies: Copies) -> str:
        timeout = self._environment.direct_visit_timeout

        def fetch(address: str) -> str:
            found = download(address, self._guard, timeout, copies)
            return decode_declared(found.body, found.charset or "utf-8")

        with suppress(TimeoutError):
            text = await in_thread(lambda: describe_video(page.read_text("utf-8"), url, fetch), 2 * timeout)
            return text.encode("utf-8", "replace").decode()
        return ""


def names_a_file(url: str) -> bool:
    return known_format(urlsplit(url).path) not in (None, HTML)


def _name(found: Download, suffix: str) -> str:
    """Its own name, with the extension that our readers go by if it lacks that."""
    name = found.file_name or unquote(PurePosixPath(urlsplit(found.url).path).name) or "download"
    own = PurePosixPath(name).suffix.lower()
    return name if own == suffix or (own and suffix == ".txt") else name + suffix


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
