"""Reads Gemini's `contents` into neutral messages."""

import re
from collections.abc import Iterable
from typing import Any

from msgspec import Raw

from modelyard.protocols.body import encode_json
from modelyard.protocols.errors import invalid_request
from modelyard.protocols.gemini import shapes
from modelyard.protocols.gemini.shapes import Blob, Content, FunctionResponse, listed
from modelyard.protocols.gemini.signatures import googles_own, read_signature
from modelyard.protocols.json_fields import raw_or_none
from modelyard.protocols.media.inline import check_image_count
from modelyard.protocols.neutral.attachments import unquoted
from modelyard.protocols.neutral.pairing import UnansweredCalls
from modelyard.protocols.neutral.request import (
    Media,
    MediaKind,
    Message,
    Part,
    Reasoning,
    Request,
    Role,
    Text,
    ToolResult,
)

_ROLES: dict[str | None, Role] = {
    **dict.fromkeys((None, "", "user", "function", "tool"), "user"),
    "model": "assistant",
    "assistant": "assistant",
    "system": "system",
}
_KINDS: dict[str, MediaKind] = {"image": "image", "audio": "audio", "video": "video"}
_is_public_link = re.compile(r"https?://(?!generativelanguage\.googleapis\.com/)").match


class ContentsReader:
    """Adds messages to a request, and notes there what cannot be translated."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._calls = UnansweredCalls()
        self._attachments = 0

    def read(self, contents: Iterable[Content]) -> None:
        answer: list[
            shapes.ContentPart
        ] = []  # SDKs keep each chunk of a streamed answer as a content of its own
        for content in contents:
            role, written = _ROLES.get(content.role) or _rarer_role(content.role), listed(content.parts)
            if role == "assistant":
                answer += written
                continue
            if answer:
                self._add("assistant", self._answer(answer))
                answer = []
            parts: list[Part] = []
            for part in written:
                parts += self._said(part)
            self._add(role, parts)
        self._add("assistant", self._answer(answer))

    def _add(self, role: Role, parts: list[Part]) -> None:
        if parts:
            self._request.messages.append(Message(role, parts))

    def _answer(self, written: Iterable[shapes.ContentPart]) -> list[Part]:
        self._calls.clear()
        thoughts: list[str] = []
        texts: list[str] = []
        restored: list[Part] = []
        signed: list[Part] = []
        rest: list[Part] = []
        for part in written:
            if signature := part.thought_signature:
                if (reasoning := read_signature(signature)) is None:
                    signed.append(googles_own(signature))
                else:
                    restored += reasoning
            if call := part.function_call:
                arguments = str(raw_or_none(call.args) or b"{}", "utf-8", "replace")
                rest.append(self._calls.add(call.id, call.name, arguments))
            elif part.text:
                (thoughts if part.thought else texts).append(part.text)
            else:
                rest += self._said(part)
        if thoughts and not restored:
            restored.append(Reasoning("".join(thoughts)))
        if texts:
            rest.insert(0, Text("".join(texts)))
        return restored + signed + rest

    def _said(self, part: shapes.ContentPart) -> list[Part]:
        if part.text:
            return [Text(part.text)]
        if part.function_response:
            return self._result(part.function_response)
        if blob := part.inline_data or part.file_data:
            return [self._media(blob)]
        if ran := part.executable_code or part.code_execution_result:  # Google's own code tool
            return [Text(str(ran.get("code") or ran.get("output") or ""))]
        if part.function_call:
            raise invalid_request('A functionCall must be in a content whose role is "model".', "contents")
        return []

    def _result(self, result: FunctionResponse) -> list[Part]:
        text, is_error = _text_of(result.response)
        shown: list[Text | Media] = [Text(text)]
        for part in result.parts or ():
            if blob := part.inline_data or part.file_data:
                shown.append(self._media(blob))
        call_id = self._calls.take(result.id, result.name)
        # Backends refuse a result whose call was trimmed from the history.
        return [*shown] if call_id is None else [ToolResult(call_id, shown, is_error)]

    def _media(self, blob: Blob) -> Media:
        self._attachments += 1
        check_image_count(self._attachments)
        data, media_type = _standard_base64(blob.data), blob.mime_type
        if data is None and not _is_public_link(blob.file_uri or ""):
            self._request.untranslatable.append("a file that Google holds (send it as inlineData)")
        elif data is not None and not media_type:
            raise invalid_request("inlineData needs a mimeType, such as image/png.", "contents")
        kind = _KINDS.get((media_type or "image").partition("/")[0], "file")
        return Media(kind, blob.file_uri, data, media_type, blob.display_name)


def _rarer_role(written: str | None) -> Role:
    role = _ROLES.get(str(written).lower())
    if role is None:
        raise invalid_request(f'role must be user or model, not "{written!s:.40}".', "contents")
    return role


def _text_of(response: Any) -> tuple[str, bool]:
    """And whether the tool failed. A response must be an object, so clients wrap a plain text in one."""
    is_error = False
    if type(response) is dict and len(response) == 1:
        [(key, value)] = response.items()
        is_error = key == "error" and bool(value)
        if type(value) is str and key in ("output", "result", "content", "error"):
            return value, is_error
    return encode_json(response).decode(), is_error


def _standard_base64(string: Raw) -> memoryview | None:
    """Google's Python SDK writes the URL-safe alphabet, which no backend reads."""
    data = unquoted(string)
    if data is None:
        return None
    encoded = bytes(data)
    padding = b"" if b"\\" in encoded else b"=" * (-len(encoded) % 4)
    if padding or b"-" in encoded or b"_" in encoded:
        return memoryview(encoded.replace(b"-", b"+").replace(b"_", b"/") + padding)
    return data
