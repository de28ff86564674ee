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
from requests.exceptions import SSLError

from parallel_synthesis.documents.formats import HTML, TEXT, format_of, known_format
from parallel_synthesis.documents.reading import FileReader
from parallel_synthesis.errors import PassingError, ServiceError, ToolError
from parallel_synthesis.spec.tools import Environment
from parallel_synthesis.system.encodings import decode_declared
from parallel_synthesis.system.temporary import temporary_folder
from parallel_synthesis.tools.cache import ToolCache
from parallel_synthesis.tools.web.addresses import AddressGuard, Refused, Target
from parallel_synthesis.tools.web.archive import Archive
from parallel_synthesis.tools.web.direct import Download, download
from parallel_synthesis.tools.web.jina import JinaReader
from parallel_synthesis.tools.web.leaks import Copies
from parallel_synthesis.tools.web.transport import NETWORK_ERRORS, in_thread, name_failure
from parallel_synthesis.tools.web.video import LOST_CAPTIONS, describe_video, is_video_host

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
    reader: str = ""
    """The version of our own that gave the text."""
    html: FetchedFile | None = None
    """What a later reader can read again."""
    is_lesser: bool = False
    """A passing failure kept us from a better way to it."""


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
        faults: dict[str, ToolError] = {}
        page = None
        for name, route in routes.items():
            try:
                found = await route(target.url)
            except Refused:
                raise
            except ToolError as error:
                faults[name] = error
                continue
            if not found.unreadable:
                page = found.model_copy(update={"file": page.file, "is_lesser": page.is_lesser}) if page else found
                break
            page = found
        is_passing = any(isinstance(error, PassingError) for error in faults.values())
        if page:
            page.is_lesser |= is_passing
            return page
        causes = "; ".join(f"{name}: {str(error).rstrip('.')}" for name, error in faults.items())
        said = f"it could not be read ({causes})"
        if _GONE.search(said):  # it would have failed with the service up too
            raise ToolError(said)
        is_outage = any(isinstance(error, ServiceError) for error in faults.values())
        raise (ServiceError if is_outage else PassingError if is_passing else ToolError)(said)

    async def cached(self, key: tuple[str, ...], fetch: Callable[[], Awaitable[Page]]) -> tuple[Page, bool]:
        """A page that an older reader has read is read again from its bytes, so that it is still the same web."""

        def source_of(page: Page) -> tuple[str, Path] | None:
            kept = page.file or page.html
            return (kept.name, path) if kept and (path := self._cache.file(kept.digest)) else None

        def is_current(page: Page) -> bool:
            return page.backend == "jina" or page.reader == self._reader.version

        def is_sound(page: Page) -> bool:
            return not page.is_lesser and (is_current(page) or bool(source_of(page)))

        async def read_again(name: str, path: Path) -> Page:
            found = Download(
                page.url, await asyncio.to_thread(path.read_bytes), "", "utf-8" if page.html else None, name
            )
            fresh = await self._read(found, None)
            return fresh.model_copy(update=page.model_dump(include={"backend", "video", "archived_on"}))

        page, was_cached = await self._cache.get(key, Page, fetch, is_sound)
        if not is_current(page) and (source := source_of(page)):
            page, _ = await self._cache.get((*key, self._reader.version), Page, partial(read_again, *source), is_sound)
        return page, was_cached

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
            try:
                direct = await self._directly(copies, url)
            except ToolError as error:
                page.is_lesser = isinstance(error, PassingError)
                return page
            if direct.file and direct.text:
                return direct
            page.file, page.video, page.is_lesser = direct.file, direct.video, direct.is_lesser
        return page

    async def _directly(self, copies: Copies, url: str) -> Page:
        timeout = self._environment.direct_visit_timeout
        try:
            found = await in_thread(partial(download, url, self._guard, timeout, copies), timeout)
        except NETWORK_ERRORS as error:
            raise (ToolError if isinstance(error, SSLError) else PassingError)(name_failure(error)) from None
        return await self._read(found, copies)

    async def _read(self, found: Download, copies: Copies | None) -> Page:
        """With no `copies`, nothing further is fetched."""
        page, suffix = Page(url=found.url, text="", backend="direct", reader=self._reader.version), _suffix(found)
        is_file = format_of(f"file{suffix}") is not HTML and bool(found.body.strip())
        with temporary_folder() as folder:
            path = Path(folder, f"download{suffix}")
            await asyncio.to_thread(_save, found, path)
            try:
                page.text = await self._reader.read(path, base_url=found.url)
            except ToolError as error:
                if not is_file:
                    raise
                page.unreadable, page.is_lesser = str(error), isinstance(error, PassingError)
            if is_file:
                digest = await asyncio.to_thread(self._cache.keep_file, found.body)
                page.file = FetchedFile(name=_name(found, suffix), digest=digest)
            else:
                digest = await asyncio.to_thread(lambda: self._cache.keep_file(path.read_bytes()))
                page.html = FetchedFile(name=path.name, digest=digest)
                video = await self._video_in(path, found.url, copies) if copies else ""
                page.video, page.is_lesser = video or "", video is None or video.endswith(LOST_CAPTIONS)
        if not (page.text.strip() or page.video or page.file):
            raise ToolError("the page has no text; it may need JavaScript")
        return page

    async def _video_in(self, page: Path, url: str, copies: Copies) -> str | None:
        """None if it took too long."""
        timeout = self._environment.direct_visit_timeout

        def fetch(address: str) -> str:
            found = download(address, self._guard, timeout, copies)
            return decode_declared(found.body, found.charset or "utf-8")

        with suppress(TimeoutError):
            text = await in_thread(lambda: describe_video(page.read_text("utf-8"), url, fetch), 2 * timeout)
            return text.encode("utf-8", "replace").decode()
        return None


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
