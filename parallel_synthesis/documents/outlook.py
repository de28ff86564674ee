"""Outlook's saved messages."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import olefile
from oxmsg import Message
from oxmsg.attachment import Attachment

from parallel_synthesis.documents import text
from parallel_synthesis.documents.archive import read_attachment
from parallel_synthesis.documents.gallery import Gallery
from parallel_synthesis.documents.html import to_markdown
from parallel_synthesis.documents.marks import aside

# Numbers of properties, from [MS-OXPROPS].
_RECIPIENT_KIND, _RICH_TEXT, _DISPLAY_NAME, _SHORT_FILE_NAME, _CONTENT_ID = 0x0C15, 0x1009, 0x3001, 0x3704, 0x3712
_RECIPIENT_HEADERS = {2: "Cc", 3: "Bcc"}


def read(path: Path, gallery: Gallery | None = None) -> str:
    if not olefile.isOleFile(str(path)):  # other programs give this extension to plain text
        return text.read(path)
    message, gallery = Message.load(str(path)), gallery or Gallery()
    attachments = list(message.attachments)
    by_address = {f"cid:{file.properties.str_prop_value(_CONTENT_ID)}": file for file in attachments}
    in_the_body = set()

    def picture(address: str) -> Callable[[], bytes] | None:
        if (file := by_address.get(address)) is None or not file.file_bytes:
            return None
        in_the_body.add(file)
        return partial(bytes, file.file_bytes)

    parts = [headers := "\n".join(_headers(message)).replace("\0", "")]
    if not headers.isascii() and not message.properties.string_props_are_unicode:
        parts.append(aside("This message was saved without Unicode, so letters in the lines above may be wrong"))
    if html := message.html_body:
        parts.append(to_markdown(html, gallery, picture))
    else:
        parts.append((message.body or "").replace("\r\n", "\n").strip("\0 \n"))
        if message.properties.binary_prop_value(_RICH_TEXT):
            parts.append(aside("Not shown", "this message's formatting, such as raised or struck text and tables"))
    if not message.message_class.upper().startswith(("IPM.NOTE", "IPM.POST")):
        parts.append(aside("Not shown", f"the fields of this kind of item ({message.message_class}), such as times"))
    parts += [_attached(file, gallery) for file in attachments if file not in in_the_body]
    return "\n\n".join(filter(None, parts))


def _headers(message: Message) -> Iterator[str]:
    if message.sender:
        yield f"From: {message.sender}"
    for recipient in message.recipients:
        header = _RECIPIENT_HEADERS.get(recipient.properties.int_prop_value(_RECIPIENT_KIND) or 0, "To")
        yield f"{header}: {recipient.name} <{recipient.email_address}>".removesuffix(" <>")
    # The header has the sender's time zone, and the property does not.
    if date := message.message_headers.get("Date") or message.sent_date:
        yield f"Date: {date}"
    yield f"Subject: {message.subject}"


def _attached(file: Attachment, gallery: Gallery) -> str:
    names = file.file_name, *map(file.properties.str_prop_value, (_SHORT_FILE_NAME, _DISPLAY_NAME))
    name = next(filter(None, names), "unnamed").rstrip("\0")
    if file.file_bytes is None:
        return aside("Attached message, object or link, not shown", name)
    return read_attachment(name, file.file_bytes, gallery)
