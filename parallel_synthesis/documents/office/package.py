"""A zip file of XML parts. Names are matched in any namespace, so Strict Open XML reads like the usual kind."""

import io
import posixpath
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from lxml import etree

from parallel_synthesis.documents.archive import check_office_file
from parallel_synthesis.errors import ToolError

Element = Any
PARSER_OPTIONS = {"resolve_entities": False, "huge_tree": True, "remove_comments": True, "remove_pis": True}


@dataclass(frozen=True)
class Relation:
    kind: str
    """The last word of its type, such as "chart"."""
    target: str
    """A part's name, or an address outside the file."""


class Package:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._members = {_key(member.filename): member for member in archive.infolist() if not member.is_dir()}
        self._edited: dict[str, Element] = {}
        self._relations: dict[str, dict[str, Relation]] = {}

    def __contains__(self, part: str) -> bool:
        return _key(part) in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def open(self, part: str) -> IO[bytes]:
        if part not in self:
            raise ToolError(f"The file is damaged: it lacks its part {part}.")
        return self._archive.open(self._members[_key(part)])

    def read(self, part: str) -> bytes:
        with self.open(part) as file:
            return file.read()

    def xml(self, part: str | None, *, recover: bool = False) -> Element:
        """An empty element for a part that is missing, as many are in files that other programs wrote."""
        if part is None or part not in self or not (content := self.read(part).strip()):
            return etree.Element("missing")
        return etree.fromstring(content, etree.XMLParser(recover=recover, **PARSER_OPTIONS))

    def edit(self, part: str) -> Element:
        """Like `xml`, but changes to it go into `to_bytes`."""
        if _key(part) not in self._edited:
            self._edited[_key(part)] = self.xml(part)
        return self._edited[_key(part)]

    def relations(self, part: str) -> dict[str, Relation]:
        if part not in self._relations:
            self._relations[part] = {
                entry.get("Id"): Relation(entry.get("Type", "").rpartition("/")[2], _target(part, entry))
                for entry in self.xml(relations_part(part))
            }
        return self._relations[part]

    def target(self, part: str, element: Element, name: str = "id") -> str | None:
        """What an element of that part points at."""
        ids = (value for key, value in element.items() if key.endswith(f"relationships}}{name}"))
        relation = self.relations(part).get(next(ids, ""))
        return relation.target if relation else None

    def related(self, part: str, *kinds: str) -> list[str]:
        return [r.target for r in self.relations(part).values() if r.kind in kinds and r.target in self]

    def first_related(self, part: str, kind: str, usual: str) -> str:
        """The part "" stands for the package itself."""
        return next(iter(self.related(part, kind)), usual)

    def to_bytes(self) -> bytes:
        with zipfile.ZipFile(content := io.BytesIO(), "w") as copy:
            for key in self._members | self._edited:
                name = self._members[key].filename.replace("\\", "/") if key in self._members else key
                edited = self._edited.get(key)
                copy.writestr(name, self.read(key) if edited is None else etree.tostring(edited, encoding="utf-8"))
        return content.getvalue()


@contextmanager
def open_package(path: Path) -> Iterator[Package]:
    check_office_file(path)
    with zipfile.ZipFile(path) as archive:
        yield Package(archive)


def relations_part(part: str) -> str:
    folder, name = posixpath.split(part)
    return posixpath.join(folder, "_rels", f"{name}.rels")


def beside(part: str, reference: str) -> str:
    """The name of the part that a relative reference leads to."""
    path = posixpath.join("/", posixpath.dirname(part), unquote(reference).replace("\\", "/"))
    return posixpath.normpath(path).lstrip("/")


def name_of(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def attribute(element: Element | None, name: str, default: str = "") -> str:
    """By its name without the namespace. The element may be missing."""
    items = () if element is None else element.items()
    return next((value for key, value in items if key.rpartition("}")[2] == name and value), default)


def is_true(value: str | None) -> bool:
    return value in ("1", "true", "on")


def is_switched_on(element: Element | None) -> bool:
    """A property such as <strike/> is on unless its value says otherwise."""
    return element is not None and is_true(attribute(element, "val", "1"))


def sibling_tag(element: Element, name: str) -> str:
    """The tag of that name in the element's own namespace."""
    return etree.QName(etree.QName(element).namespace, name).text


def _key(part: str) -> str:
    return unquote(part).replace("\\", "/").lstrip("/").lower()


def _target(part: str, entry: Element) -> str:
    target = entry.get("Target", "")
    return target if entry.get("TargetMode") == "External" else beside(part, target)
