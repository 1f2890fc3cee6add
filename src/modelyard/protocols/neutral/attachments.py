"""Media in a request. Its base64 is never decoded as text: it stays in place in the client's body."""

import base64
import re

from msgspec import Raw

from modelyard.protocols.body import decode_json, encode_json
from modelyard.protocols.errors import invalid_request
from modelyard.protocols.json_fields import raw_or_none
from modelyard.protocols.neutral.request import Media, MediaKind

# Some encoders escape every slash.
_data_url = re.compile(rb"data:((?:[\w.+-]|\\?/){0,255})(?:;[^,]{0,1000})?;base64,").match
is_link = re.compile(rb"data:|https?:").match


def unquoted(string: Raw) -> memoryview | None:
    """The bytes between a JSON string's quotes, still escaped. None for an empty one."""
    if raw_or_none(string) is None:
        return None
    view = memoryview(string)
    if view[0] != ord('"'):
        raise invalid_request("The address or the data of an image, a recording or a file must be a string.")
    return view[1:-1] or None


def quoted(data: memoryview, prefix: bytes = b"") -> Raw:
    return Raw(b"".join((b'"', prefix, data, b'"')))


def text_of(data: memoryview | None) -> str | None:
    try:
        return None if data is None else decode_json(quoted(data))
    except ValueError as error:
        raise invalid_request(f"The request is not valid: {error}.") from error


def media_at(kind: MediaKind, url: memoryview | None, **details: str | None) -> Media:
    if url and (head := _data_url(url)):
        return Media(kind, None, url[head.end() :], head[1].replace(b"\\", b"").decode() or None, **details)
    return Media(kind, text_of(url), None, None, **details)


def url_of(media: Media) -> str | Raw | None:
    if media.url or media.data is None:
        return media.url
    prefix = encode_json(f"data:{media.media_type or 'application/octet-stream'};base64,")[1:-1]
    return quoted(media.data, prefix)


def text_in(media: Media) -> str | None:
    """What a text file says. Chat Completions and Messages take only a PDF as a file."""
    kind = media.media_type or ""
    if not media.data or not (kind.startswith("text/") or kind == "application/json"):
        return None
    try:
        return base64.b64decode(decode_json(quoted(media.data))).decode("utf-8-sig")
    except ValueError as error:
        raise invalid_request(f"A text file must be UTF-8, in base64: {error}.") from error
