"""Images that a client sends as bare base64, with no media type."""

from msgspec import Raw

from modelyard.protocols.errors import invalid_request
from modelyard.protocols.neutral.attachments import media_at, unquoted
from modelyard.protocols.neutral.request import Media

MOST_IMAGES = 10_000  # one takes a few bytes to send, and a kilobyte to translate
_TYPES_BY_START = {b"/9j/": "image/jpeg", b"R0lG": "image/gif", b"UklG": "image/webp"}


def check_image_count(count: int) -> None:
    if count > MOST_IMAGES:
        raise invalid_request(f"The request has over {MOST_IMAGES:,} images. Send fewer.", "images")


def inline_image(string: Raw) -> Media:
    data = unquoted(string)
    if data and bytes(data[:5]) == b"data:":
        data = media_at("image", data).data
    start = bytes(data[:8]).replace(b"\\", b"")[:4] if data else b""
    return Media("image", data=data, media_type=_TYPES_BY_START.get(start, "image/png"))
