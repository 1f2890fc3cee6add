"""Operations whose model may be named in the JSON body, a form, the query or a header, or not at all."""

from collections.abc import Iterator
from typing import Any, ClassVar, TypeVar
from urllib.parse import parse_qsl, quote, unquote, urlencode

from msgspec import Raw

from modelyard.protocols.billing import read_operation_usage
from modelyard.protocols.body import BAD_JSON, Body, starts_as_object
from modelyard.protocols.call import Call
from modelyard.protocols.dialect import Dialect, parse_request_body
from modelyard.protocols.errors import invalid_request
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.json_fields import raw_or_none, read_body
from modelyard.protocols.media.form import Form
from modelyard.protocols.neutral.events import Usage
from modelyard.protocols.quirks.target import Target
from modelyard.protocols.streams.relay import Relay

T = TypeVar("T")

MODEL_HEADER = b"x-tensors-model"
CHECKPOINT = "sd_model_checkpoint"
_OVERRIDES = "override_settings"


class FormCall(Call):
    form: Form | None = None


class Operation(Dialect):
    """The first selector found wins. A backend gets its own name for the model in every one."""

    requires_model = False
    can_stream: ClassVar[bool] = False
    needs_body: ClassVar[bool] = True
    notable_marks: ClassVar[tuple[bytes, ...]] = (b'"error"', b'"usage"')

    def read_call(self, method: str, target: str, headers: dict[bytes, bytes], raw: bytes) -> Call:
        call = FormCall(self, "GET" if method == "HEAD" else method, target, headers, raw)
        media_type = headers.get(b"content-type", b"")
        takes_forms = self.task not in ("text", "embeddings")
        if takes_forms and media_type.lower().startswith(b"multipart/") and not starts_as_object(raw):
            call.form = Form.parse(media_type, raw)
            call.stream = self.can_stream and call.form.text("stream").lower() == "true"
        elif raw or (method == "POST" and self.needs_body):
            call.body = parse_request_body(raw)
            call.stream = self.can_stream and member(call.body, "stream") is True
        call.model = named_model(call)
        return call

    def relay(self, call: Call, target: Target) -> Exchange:
        return SelectingRelay(call, target)

    def read_usage(self, usage: dict[str, Any]) -> Usage:
        return read_operation_usage(usage)

    def watch_event(self, event: dict[str, Any], relay: Relay) -> None:
        super().watch_event(event, relay)
        if event.get("usage"):
            relay.usage_member = Body(event)


class SelectingRelay(Relay):
    def __init__(self, call: Call, target: Target) -> None:
        super().__init__(call, target)
        keys = _selector_keys(call)
        if self.body is not None and CHECKPOINT in keys:
            _rename_checkpoint(self.body, target.model)
        form = form_of(call)
        if form is not None:
            self.media_type, self.raw = form.with_texts({"model": target.model}).in_pieces()
        if MODEL_HEADER in call.headers or not call.raw:
            self.dialect_headers = [(MODEL_HEADER, quote(target.model).encode())]
        if fields := query_of(call):
            renamed = [(key, target.model if key in keys else value) for key, value in fields]
            self.request_target = f"{call.target.partition('?')[0]}?{urlencode(renamed)}"


def form_of(call: Call) -> Form | None:
    return call.form if isinstance(call, FormCall) else None


def query_of(call: Call) -> list[tuple[str, str]]:
    return parse_qsl(call.target.partition("?")[2], keep_blank_values=True)


def member(body: Body, key: str) -> Any:
    try:
        return body.get(key)
    except BAD_JSON as error:
        raise invalid_request(f"{key} is not valid JSON: {error}.", key) from error


def read_as(shape: type[T], call: Call) -> T:
    """The call's JSON body in a typed shape. Null stands for absent, as these APIs' clients mean it."""
    if call.body is None:
        raise invalid_request("The request body must be a JSON object.", code="invalid_json")
    members = {key: value for key, value in call.body.members.items() if not _is_null(value)}
    return read_body(Body(members), shape)


def _is_null(value: Any) -> bool:
    return (raw_or_none(value) if type(value) is Raw else value) is None


def named_model(call: Call) -> str | None:
    for where, value in _selectors(call):
        if value is not None and type(value) is not str:
            raise invalid_request(f"{where} must be a string.", where)
        if value and value.strip():
            return value.strip()
    return None


def _selector_keys(call: Call) -> tuple[str, ...]:
    return ("model", CHECKPOINT) if call.dialect.task == "image" else ("model",)


def _selectors(call: Call) -> Iterator[tuple[str, Any]]:
    keys, form = _selector_keys(call), form_of(call)
    if call.body is not None:
        yield from ((key, member(call.body, key)) for key in keys)
        if CHECKPOINT in keys:
            yield f"{_OVERRIDES}.{CHECKPOINT}", _overrides(call.body).get(CHECKPOINT)
    if form is not None:
        yield "model", form.text("model")
    query = dict(query_of(call))
    yield from ((key, query.get(key)) for key in keys)
    yield "X-Tensors-Model", unquote(call.headers.get(MODEL_HEADER, b""))


def _overrides(body: Body) -> dict[str, Any]:
    overrides = member(body, _OVERRIDES)
    if overrides is not None and type(overrides) is not dict:
        raise invalid_request(f"{_OVERRIDES} must be an object.", _OVERRIDES)
    return overrides or {}


def _rename_checkpoint(body: Body, name: str) -> None:
    if CHECKPOINT in body:
        body[CHECKPOINT] = name
    if CHECKPOINT in (overrides := _overrides(body)):
        body[_OVERRIDES] = {**overrides, CHECKPOINT: name}
