"""Reads a Responses backend's replies."""

from typing import Any

from msgspec import Raw, Struct

from modelyard.protocols.billing import OutputItem, add_hosted_tools, add_tier
from modelyard.protocols.body import encode_json
from modelyard.protocols.errors import unreadable_reply
from modelyard.protocols.json_fields import ABSENT, arguments_text, decoder
from modelyard.protocols.neutral.request import Request
from modelyard.protocols.openai.shared import read_usage
from modelyard.protocols.quirks.signatures import tagged
from modelyard.protocols.streams.reader import ReplyReader


class _Part(Struct, gc=False):
    text: str | None = None
    refusal: str | None = None
    annotations: Any = None


class _Item(OutputItem, gc=False):
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    content: list[_Part] | str | None = None
    summary: list[_Part] | None = None
    encrypted_content: str | None = None
    input: Any = None
    action: Any = None
    operation: Any = None
    server_label: Any = None
    result: Raw = ABSENT


class _Response(Struct, gc=False):
    status: str | None = None
    output: list[_Item] | None = None
    incomplete_details: dict[str, Any] | None = None
    service_tier: Any = None
    usage: dict[str, Any] | None = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    item_id: str | None = None
    output_index: int | None = None
    summary_index: int | None = None
    content_index: int | None = None
    annotation: Any = None
    item: _Item | None = None
    arguments: Any = None
    response: _Response | None = None
    error: Any = None
    code: Any = None
    message: Any = None


_decode_event = decoder(_Event).decode
_TEXT_DELTAS = ("response.output_text.delta", "response.refusal.delta")
_REASONING_DELTAS = (
    "response.reasoning_summary_text.delta",
    "response.reasoning_text.delta",
    "response.reasoning.delta",
)
# Either side may run these. One that no message or output follows is waiting for the client.
_OTHER_CALLS = (
    *("custom_tool_call", "apply_patch_call", "local_shell_call", "shell_call", "computer_call"),
    *("tool_search_call", "mcp_approval_request"),
)
CLOSING_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class _Progress(Struct, gc=False, eq=False):
    """How much of one output item has been passed on."""

    has_text: bool = False
    is_signed: bool = False
    is_done: bool = False
    last_delta: str = ""
    summary_index: int = 0
    text_start: int = 0  # in the answer's text


class ResponsesReader(ReplyReader):
    """An item may come in deltas, in its `.done` event, in the closing event, or in all three."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._items: dict[str | int, _Progress] = {}  # under every name that the backend has used for each
        self._latest = _Progress()
        self._cited: set[tuple[int, bytes]] = set()
        self._unanswered: list[_Item] = []

    def read_document(self, data: bytes) -> None:
        response = decoder(_Response).decode(data)
        if response.output is None and not response.error:
            self.fail(unreadable_reply("it has no output"))
        else:
            self._close(response, f"response.{response.status}")

    def read_event(self, payload: bytes) -> None:
        event = _decode_event(payload)
        kind, delta = event.type, event.delta
        if type(delta) is str:
            self._extend(kind, delta, event)
        elif event.item is not None:
            progress = self._find(event.item.call_id, event.item.id, event.output_index)
            self._read_item(event.item, progress, is_done=kind == "response.output_item.done")
        elif kind == "response.function_call_arguments.done":
            self._complete_arguments(self._find(event.item_id, event.output_index), event.arguments)
        elif event.annotation and not event.content_index:
            self._annotate(event.annotation, self._find(event.item_id, event.output_index).text_start)
        elif kind in CLOSING_EVENTS:
            self._close(event.response or _Response(), kind)
        elif kind == "error" or event.error:
            self.report(event.error or {"code": event.code, "message": event.message})
        elif kind == "keepalive":
            self.ping()

    def _find(self, *names: str | int | None) -> _Progress:
        known = [name for name in names if name not in (None, "")]  # xAI's hosted calls have an empty id
        if known:
            self._latest = (
                next((self._items[name] for name in known if name in self._items), None) or _Progress()
            )
            self._items.update(dict.fromkeys(known, self._latest))
        return self._latest

    def _extend(self, kind: str, delta: str, event: _Event) -> None:
        progress = self._items.get(event.item_id or "") or self._find(event.item_id, event.output_index)
        if kind in _TEXT_DELTAS:
            if not progress.has_text:
                progress.text_start = self.text_length
            progress.last_delta = delta or progress.last_delta
            self.text(delta)
        elif kind in _REASONING_DELTAS:
            if event.summary_index and event.summary_index != progress.summary_index:
                progress.summary_index, delta = event.summary_index, f"\n\n{delta}"
            self.reasoning(delta)
        elif kind == "response.function_call_arguments.delta":
            self.tool_arguments(progress, delta)
        if delta:
            progress.has_text = True

    def _read_item(self, item: _Item, progress: _Progress, is_done: bool) -> None:
        if is_done and not progress.is_done:
            progress.is_done = True
            self._note_unanswered(item)
            if item.type == "image_generation_call" and len(item.result) > len("null"):
                self.image()
        if item.type == "function_call" and item.name:
            if self.arguments_so_far(progress) is None:
                self.tool_call(progress, item.call_id or item.id, item.name)
            if is_done:
                self._complete_arguments(progress, item.arguments)
        elif is_done and item.type in ("message", "reasoning"):
            parts = (
                [_Part(item.content)] if isinstance(item.content, str) else item.content or item.summary or []
            )
            texts = [] if progress.has_text else [part.text or part.refusal or "" for part in parts]
            if not progress.has_text:
                progress.has_text, progress.text_start = True, self.text_length
            if item.type == "message":
                self.text("".join(texts) or self._rest_of_text(parts, progress))
                self._read_annotations(parts, progress.text_start)
                return
            self.reasoning("\n\n".join(texts))
            if not progress.is_signed:
                progress.is_signed = True
                self.sign(tagged("encrypted", item.encrypted_content))

    def _rest_of_text(self, parts: list[_Part], progress: _Progress) -> str:
        """What a finished message holds beyond its deltas, if they were its beginning."""
        whole = "".join(part.text or part.refusal or "" for part in parts)
        sent, last, progress.last_delta = self.text_length - progress.text_start, progress.last_delta, ""
        return whole[sent:] if last and whole.endswith(last, 0, sent) else ""

    def _read_annotations(self, parts: list[_Part], offset: int) -> None:
        for part in parts:
            for annotation in part.annotations if type(part.annotations) is list else ():
                self._annotate(annotation, offset)
            offset += len(part.text or part.refusal or "")

    def _annotate(self, annotation: Any, offset: int) -> None:
        if type(annotation) is not dict:
            return
        start, end = (annotation.get(key, annotation.get("index")) for key in ("start_index", "end_index"))
        identity = offset, encode_json([annotation.get("url"), annotation.get("file_id"), start, end])
        if identity not in self._cited:
            self._cited.add(identity)
            self.cite(annotation, start, end, offset)

    def _note_unanswered(self, item: _Item) -> None:
        if item.type in _OTHER_CALLS:
            self._unanswered.append(item)
        elif item.type == "message" or str(item.type).endswith("_output"):
            self._unanswered.clear()

    def _call_as_function(self, item: _Item) -> None:
        name, arguments = (
            str(item.type).removesuffix("_call"),
            item.action or item.operation or item.arguments,
        )
        if item.type == "custom_tool_call":
            name, arguments = item.name or name, {"input": item.input}
        elif item.type == "mcp_approval_request":
            arguments = {"server_label": item.server_label, "name": item.name, "arguments": item.arguments}
        key = _Progress()
        self.tool_call(key, item.call_id or item.id, name)
        self.tool_arguments(key, arguments_text(arguments))

    def _complete_arguments(self, call: _Progress, arguments: Any) -> None:
        whole, sent = arguments_text(arguments), "".join(self.arguments_so_far(call) or ())
        if whole.startswith(sent):
            self.tool_arguments(call, whole[len(sent) :])

    def _close(self, response: _Response, kind: str) -> None:
        if response.usage:
            self.usage = read_usage(response.usage, "input_tokens", "output_tokens")
            add_hosted_tools(add_tier(self.usage, response.service_tier), response.output or [])
        if response.error or kind in ("response.failed", "response.cancelled"):
            self.report(response.error or "The backend gave up on the answer, and did not say why.")
            return
        # Some servers give the items new ids here, so after any output only a known item is trusted.
        is_first_sight = not self.has_output
        for item in response.output or ():
            progress = self._items.get(item.call_id or "") or self._items.get(item.id or "")
            if progress or is_first_sight or (item.type == "function_call" and item.call_id):
                self._read_item(item, progress or _Progress(), is_done=True)
        for item in self._unanswered:
            self._call_as_function(item)
        if kind == "response.incomplete" or response.status == "incomplete":
            is_filtered = (response.incomplete_details or {}).get("reason") == "content_filter"
            self.reason = "filtered" if is_filtered else "length"
        self.end()
