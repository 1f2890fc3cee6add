"""The dashboard's files. They hold no data: the pages get all of it from the control API."""

import base64
import hashlib
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from modelyard.dashboard.linking import link

_FOLDER = Path(__file__).with_name("static")
_POLICY = (
    "default-src 'none'; script-src {script}; style-src {style}; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
# Their makers' builds, unchanged. NOTICE says which files of which npm packages they are.
_MARKDOWN_LIBRARIES = ("markdown-it-15.2.2.min.js", "dompurify-3.5.3.min.js")
_REFERENCE = re.compile(
    r'<link rel="stylesheet" href="(.+?)" />|<script( type="module")? src="(.+?)"></script>'
)


class StaticFile(NamedTuple):
    content: bytes
    etag: bytes
    headers: list[tuple[bytes, bytes]]


@cache
def assets() -> dict[str, StaticFile]:
    """By path under /dashboard/. Blocks the first time."""
    markdown = "\n".join(_text_of(f"vendor/{name}") for name in _MARKDOWN_LIBRARIES)
    page, policy = _whole_page(markdown)
    return {
        "index.html": _asset(page, "text/html", policy),
        "logo.svg": _asset(_text_of("logo.svg"), "image/svg+xml", policy),
        "markdown.js": _asset(markdown, "text/javascript", policy),
    }


def _whole_page(later_script: str) -> tuple[str, str]:
    """With its styles and scripts inside, since each request costs a browser more than their content does.

    Also the policy that allows exactly those, and a script that the page adds when it needs it.
    """
    hashes: dict[str, list[str]] = {"script": [_hash_source(later_script)], "style": []}

    def inline(reference: re.Match[str]) -> str:
        sheet, as_module, script = reference.groups("")
        tag = "style" if sheet else "script"
        text = link(script, _text_of) if as_module else _text_of(sheet or script)
        hashes[tag].append(_hash_source(text))
        return f"<{tag}{as_module}>{text}</{tag}>"

    page = _REFERENCE.sub(inline, _text_of("index.html"))
    return page, _POLICY.format_map({tag: " ".join(each) for tag, each in hashes.items()})


def _hash_source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _text_of(path: str) -> str:
    return (_FOLDER / path).read_text("utf-8")


def _asset(text: str, media_type: str, policy: str) -> StaticFile:
    content = text.encode()
    etag = f'"{hashlib.sha256(content).hexdigest()[:16]}"'
    headers = {
        "content-type": f"{media_type}; charset=utf-8",
        "content-security-policy": policy,
        "x-content-type-options": "nosniff",
        "referrer-policy": "same-origin",
        "cache-control": "no-cache",
        "etag": etag,
    }
    return StaticFile(
        content, etag.encode(), [(name.encode(), value.encode()) for name, value in headers.items()]
    )
