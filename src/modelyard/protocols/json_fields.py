"""Small pieces that every dialect's readers and writers need."""

import hashlib
import re
import secrets
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import msgspec

from modelyard.protocols.body import BAD_JSON, Body, encode_json
from modelyard.protocols.errors import invalid_request
from modelyard.protocols.surrogates import replace_lone_surrogates

T = TypeVar("T")

ABSENT = msgspec.Raw()
LONGEST_TOOL_NAME = 64
# In every id that is made here, so that it is never taken for a provider's own.
ID_MARK = "_yard"
NO_PARAMETERS = {"type": "object", "properties": {}}

_UNPORTABLE = re.compile(r"[^a-zA-Z0-9_-]")
_decoders: dict[object, msgspec.json.Decoder[Any]] = {}


def decoder(shape: type[T]) -> msgspec.json.Decoder[T]:
    """A lenient one: `100.0` and `"100"` will do for 100."""
    if shape not in _decoders:
        _decoders[shape] = msgspec.json.Decoder(shape, strict=False)
    return _decoders[shape]


def read_body(body: Body | None, shape: type[T]) -> T:
    """Raises GatewayError, naming the member that has the wrong type.

    Each member is decoded where it lies, since joining them would copy the whole body.
    """
    assert body is not None
    values = {}
    for key, name, decode, is_required in _fields_of(cast(type, shape)):
        if key in body.members:
            try:
                values[name] = decode(raw_member(body, key))
            except BAD_JSON as error:
                reason, _, place = str(error).partition(" - at `$")
                param = key + place.partition("`")[0]
                raise invalid_request(
                    f"The request is not valid: {reason} - at `$.{param}`.", param
                ) from error
        elif is_required:
            raise invalid_request(f"The request is not valid: it has no {key}.", key)
    return shape(**values)


@cache
def _fields_of(shape: Any) -> list[tuple[str, str, Callable[[bytes | msgspec.Raw], Any], bool]]:
    fields = msgspec.structs.fields(shape)
    return [(each.encode_name, each.name, decoder(each.type).decode, each.required) for each in fields]


def other_members(body: Body | None, shape: type[msgspec.Struct]) -> dict[str, Any]:
    """The members that `shape` has no field for, decoded. Null is as good as absent."""
    assert body is not None
    known = (*shape.__struct_fields__, "model", "stream")
    try:
        members = {key: body.get(key) for key in body.members if key not in known}
    except BAD_JSON as error:
        raise invalid_request(f"The request is not valid: {error}.") from error
    return {key: value for key, value in members.items() if value is not None}


def present(**members: Any) -> dict[str, Any]:
    return {key: value for key, value in members.items() if value is not None}


def raw_or_none(raw: msgspec.Raw) -> msgspec.Raw | None:
    return None if len(raw) <= 4 and bytes(raw) in (b"", b"null") else raw


def tool_schema(raw: msgspec.Raw) -> msgspec.Raw | None:
    """None for a tool that takes nothing. Clients write `{}` for that, which Anthropic refuses."""
    return None if len(raw) == len("{}") else raw_or_none(raw)


def new_id(prefix: str) -> str:
    return f"{prefix}{ID_MARK}{secrets.token_hex(16)}"


def portable(name: str, longest: int) -> str:
    """A tool's name or a call's id as every provider accepts it. The same name always gives the same."""
    is_plain = name.isascii() and name.isidentifier()  # most are, and this is quicker to tell
    if 0 < len(name) <= longest and (is_plain or not _UNPORTABLE.search(name)):
        return name
    return f"{_UNPORTABLE.sub('_', name[: longest - 9])}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


class _AnyObject(msgspec.Struct, gc=False):
    pass


_skim_object = msgspec.json.Decoder(_AnyObject).decode


def is_json_object(text: str) -> bool:
    try:
        _skim_object(text)
    except BAD_JSON:
        return False
    return True


def as_json_object(arguments: str) -> str:
    """Backends refuse a history in which a model once wrote broken arguments, and so for ever after."""
    if is_json_object(arguments):
        return arguments
    if is_json_object(mended := replace_lone_surrogates(arguments.encode()).decode()):
        return mended
    return encode_json({"invalid_json": arguments}).decode() if arguments.strip() else "{}"


def arguments_text(arguments: Any) -> str:
    """Some servers and clients put the object itself where its JSON text belongs."""
    if arguments is None or type(arguments) is str:
        return arguments or ""
    return encode_json(arguments).decode()


def named_event(name: str, /, **members: Any) -> bytes:
    """An event as Messages and Responses frame it."""
    return b"event: %b\ndata: %b\n\n" % (name.encode(), encode_json({"type": name, **members}))


def count(usage: Any, key: str) -> int:
    """A token count, or 0 for anything else that a backend puts there."""
    try:
        value = usage and usage.get(key)
        return int(value) if value and 0 < value < 10_000_000_000 else 0
    except (AttributeError, TypeError):
        return 0


def raw_member(body: Body, key: str) -> bytes | msgspec.Raw:
    value = body.members.get(key)
    return value if type(value) is msgspec.Raw else encode_json(value)


def on_one_line(document: bytes | msgspec.Raw) -> bytes:
    """For JSON that someone else laid out, and that is to stand in an event."""
    return bytes(document).replace(b"\n", b"").replace(b"\r", b"")
