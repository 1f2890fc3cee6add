"""The text in a request's JSON, whatever its dialect. A relay also sends what the neutral request omits."""

import base64
import json
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any

from modelyard.protocols.body import BAD_JSON, Body, encode_json
from modelyard.protocols.errors import invalid_request

# Values under these keys are skipped only if they look like protocol keywords, IDs or numbers.
_STRUCTURE = re.compile(
    r"model|role|type|status|media_type|mime(?:T|_t)ype|(?:call_|tool_call_|tool_use_)?id"
)
_PROTOCOL_WORD = re.compile(r"[A-Za-z][\w.:/-]{0,200}")
_NUMBERS = frozenset({"seed", "sampler_seed", "minimum", "maximum"})
_ENCODED = re.compile(r"(?:\w+_)?(?:data|url|images?)|audio|result")
# Opaque reasoning, which only its provider can read.
_SIGNATURE = re.compile(r"signature|thought(?:S|_s)ignature|encrypted_\w+")
_KIND_KEYS = ("media_type", "mimeType", "mime_type", "type")
_ENCRYPTED_TYPES = ("redacted_thinking", "reasoning.encrypted")
_LINK = re.compile(r"file_id|(?:\w+_)?url")
_LINKING_TYPE = re.compile(r"(?:image|audio|video|document)(?:_url)?|computer_screenshot|container_upload")
_DATA_URL = re.compile(r"data:([^,]{0,200});base64,")
_BASE64 = re.compile(r"[\w+/=\r\n-]+", re.ASCII)
_SAMPLE = 256


class _Members(list[tuple[str, Any]]):
    """An object with every one of its members: a backend is also sent a key that is repeated."""


@dataclass(slots=True)
class OtherContent:
    texts: list[str] = field(default_factory=list)  # one for each member of the body
    has_binary: bool = False  # a picture, a sound or a file that is not text, or a link to one


def read_other_content(body: Body | None, known: Container[str]) -> OtherContent:
    """What a body holds besides the `known` texts. Raises GatewayError."""
    content = OtherContent()
    for name, member in body.members.items() if body is not None else ():
        try:
            value = json.loads(encode_json(member), object_pairs_hook=_Members, parse_int=str)
        except BAD_JSON as error:
            raise invalid_request(f"A guard cannot read {name[:100]}: {error}.") from error
        lines = list(_lines(name, value, known))
        content.texts.append("\n".join(filter(None, lines)))
        content.has_binary |= None in lines
    return content


def prompts_in(body: Body | None) -> list[Any]:
    """Completion APIs take one prompt, a batch of them, or token IDs."""
    prompt = body.get("prompt") if body is not None and "prompt" in body else None
    return prompt if isinstance(prompt, list) else [prompt] if prompt else []


def embedding_inputs(body: Body) -> list[Any] | None:
    """Texts or token IDs. None unless they are a list."""
    inputs = body.get("input")
    return inputs if type(inputs) is list else None


def _lines(name: str, member: Any, known: Container[str]) -> Iterator[str | None]:
    """None stands for something binary."""
    pending = [(name, member, "")]
    while pending:
        key, value, kind = pending.pop()
        if type(value) is _Members:
            named = {its: each for its, each in value if type(each) is str}
            kind = next(filter(None, map(named.get, _KIND_KEYS)), "")
            pending += [(its, each, kind) for its, each in reversed(value)]
            yield from (its for its, _ in value if not its.isidentifier())
            if _LINKING_TYPE.fullmatch(kind) and any(map(_is_link, named, named.values())):
                yield None
        elif type(value) is list:
            pending += [(key, each, "") for each in reversed(value)]
        elif type(value) is str and value and value not in known and not _is_structure(key, value):
            for text in _readings(key, value, kind):
                if text:
                    yield f"{key}: {text}"  # the key tells what a bare number is: "ssn", "phone"
                elif text is None and not (_SIGNATURE.fullmatch(key) or kind in _ENCRYPTED_TYPES):
                    yield None


def _is_link(key: str, value: str) -> bool:
    return bool(value and _LINK.fullmatch(key) and not _DATA_URL.match(value))


def _is_structure(key: str, value: str) -> bool:
    if key in _NUMBERS:
        return value.lstrip("-").isdecimal()
    return bool(_STRUCTURE.fullmatch(key) and _PROTOCOL_WORD.fullmatch(value))


def _readings(key: str, value: str, media_type: str) -> tuple[str | None, ...]:
    if not (_ENCODED.fullmatch(key) or _SIGNATURE.fullmatch(key)):
        return (value,)
    if prefix := _DATA_URL.match(value):
        return _attached_text(value, prefix.end(), prefix[1])
    if not _BASE64.fullmatch(value, 0, _SAMPLE) or " " in value:
        return (value,)
    readings = _attached_text(value, 0, media_type)
    # A short word is valid base64 too.
    return readings if len(value) >= _SAMPLE else (*filter(None, readings), value)


def _attached_text(encoded: str, start: int, media_type: str) -> tuple[str | None, ...]:
    """Its text, and None if that is not all that it holds."""
    if media_type.startswith(("image/", "audio/", "video/")) and not media_type.startswith("image/svg"):
        return (None,)
    try:
        data = base64.urlsafe_b64decode(encoded[start:] + "==")  # reads the standard alphabet too
        text = data.decode(errors="replace" if media_type.startswith("text/") else "strict")
    except ValueError:
        return (None,)
    return (text, None) if "\0" in text or text.startswith("%PDF") else (text,)
