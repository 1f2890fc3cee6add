"""Gemini's JSON is Protocol Buffers': a member has two spellings, and one item may stand for a list."""

from collections.abc import Iterable
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, TypeVar, cast

from msgspec import Raw, Struct, defstruct, structs

from modelyard.protocols.json_fields import ABSENT

S = TypeVar("S", bound=Struct)
T = TypeVar("T")


def camel_case(name: str) -> str:
    if "_" not in name:
        return name
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)


def either_case(shape: type[S]) -> type[S]:
    """A shape that takes each member in camelCase or snake_case."""
    own = [(each.name, each.type, each.default) for each in structs.fields(shape) if "_" in each.name]
    twins = [(f"{name}_", kind, default) for name, kind, default in own]
    spellings = {name: camel_case(name) for name, _, _ in own} | {f"{name}_": name for name, _, _ in own}
    read_twins = attrgetter(*(name for name, _, _ in twins))

    def merge(self: Struct) -> None:
        if read_twins(self) != unset:  # SDKs write camelCase, and this runs for every part
            for name, _, default in own:
                if (value := getattr(self, f"{name}_")) is not default:
                    setattr(self, name, value)

    unset = read_twins(SimpleNamespace(**{name: default for name, _, default in twins}))
    namespace = {"__post_init__": merge}
    both = defstruct(shape.__name__, own + twins, bases=(shape,), rename=spellings, namespace=namespace)
    return cast(type[S], both)


def unknown_members(keys: Iterable[str], shape: type[Struct]) -> list[str]:
    return [key for key in keys if key not in shape.__struct_encode_fields__]


def listed(value: list[T] | T | None) -> list[T]:
    return value if isinstance(value, list) else [] if value is None else [value]


@either_case
class Blob(Struct, gc=False):
    """`inlineData`, or `fileData`."""

    mime_type: str | None = None
    data: Raw = ABSENT
    file_uri: str | None = None
    display_name: str | None = None


@either_case
class Attachment(Struct, gc=False):
    inline_data: Blob | None = None
    file_data: Blob | None = None


class FunctionCall(Struct, gc=False):
    name: str
    id: str | None = None
    args: Raw = ABSENT


class FunctionResponse(Struct, gc=False):
    name: str | None = None
    id: str | None = None
    response: Any = None
    parts: list[Attachment] | None = None


@either_case
class ContentPart(Struct, gc=False):
    text: str | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    inline_data: Blob | None = None
    file_data: Blob | None = None
    function_call: FunctionCall | None = None
    function_response: FunctionResponse | None = None
    executable_code: dict[str, Any] | None = None
    code_execution_result: dict[str, Any] | None = None


class Content(Struct, gc=False):
    role: str | None = None
    parts: list[ContentPart] | ContentPart | None = None
