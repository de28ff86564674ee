"""Word's older, binary documents."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from parallel_synthesis.documents.gallery import Gallery
from parallel_synthesis.documents.marks import aside, tidy
from parallel_synthesis.documents.office.binary_word import (
    WordText,
    open_word_file,
    read_word_text,
    stored_pictures,
)
from parallel_synthesis.documents.office.converter import EQ_FIELD_CONTENT, Converter
from parallel_synthesis.documents.office.lost_marks import Correction, corrected

_LABELS = {
    "margins": "Page header or footer",
    "margins' text boxes": "Page header or footer",
    "comments": "Comment",
    "text boxes": "Text box",
}
_FIELD_CODE = re.compile("\x13[^\x13\x14\x15]*[\x14\x15]")
_DRAWING = re.compile("[\x01\x08]")  # where one stands in the line, or is anchored
_FIELDS_NOT_SHOWN = {
    "FORMCHECKBOX": "the state of tick boxes",
    "FORMDROPDOWN": "chosen list entries",
    "EMBED": "charts, equations or other objects",
    "EQ": EQ_FIELD_CONTENT,
}


def read(path: Path, gallery: Gallery | None = None) -> str:
    content = path.read_bytes()
    file = open_word_file(content)
    converter = Converter(gallery)
    counted_before = converter.gallery.count
    converted = converter.convert(content, "doc")
    try:
        word = read_word_text(file)
    except Exception:  # other programs lay the file out differently
        return f"{converted}\n{aside('Not shown', 'raised and lowered text, changes, comments, text boxes, headers')}"
    lines = [corrected(converted, _corrections(word))]
    for story, label in _LABELS.items():
        paragraphs = _paragraphs(word, word.stories[story])
        # Each section repeats the headers.
        lines += [aside(label, text) for text in (dict.fromkeys(paragraphs) if "margins" in story else paragraphs)]
    # The converter passes over pictures that float, and those in headers and text boxes.
    unplaced = (picture for picture in dict.fromkeys(stored_pictures(file)) if not converter.has_picture(picture))
    lines += [converter.gallery.mention(partial(bytes, picture), "its place is not shown") for picture in unplaced]
    lost = [what for field, what in _FIELDS_NOT_SHOWN.items() if re.search(rf"(?i)\x13 *{field}\b", word.text)]
    if len(_DRAWING.findall(_FIELD_CODE.sub("", word.text))) > converter.gallery.count - counted_before:
        lost.append("drawn shapes or vector pictures")
    if lost:
        lines.append(aside("In this file but not shown", "; ".join(lost)))
    return "\n".join(lines).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _corrections(word: WordText) -> Iterator[Correction]:
    converted = [word.stories[name] for name in ("body", "footnotes", "endnotes")]
    text = _FIELD_CODE.sub(lambda code: "\0" * len(code[0]), word.text)
    for run in word.runs:
        if any(run.start in story for story in converted) and text[run.start] != "\0":
            yield Correction.within(text, run.start, run.end, run.shown)


def _paragraphs(word: WordText, story: range) -> Iterator[str]:
    parts, position = [], story.start
    for run in (run for run in word.runs if run.start in story):
        parts += [word.text[position : run.start], run.shown]
        position = run.end
    text = _FIELD_CODE.sub("", "".join(parts) + word.text[position : story.stop]).replace("\x1e", "-")
    paragraphs = (tidy(re.sub("[\0-\x1f]", " ", paragraph)).strip() for paragraph in text.split("\r"))
    return filter(None, paragraphs)
