"""The parameters that a model removes, fills in and sets, in whichever dialect its backend is spoken to.

They are written under the names of Chat Completions. A backend of another dialect is sent its own form of
those that have one, and any others as they are.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from modelyard.protocols.body import Body, encode_json
from modelyard.protocols.call import Call
from modelyard.protocols.conversation import BackendConversation
from modelyard.protocols.editing.edits import RemoveParameters
from modelyard.protocols.editing.parameters import with_synonyms
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.neutral.request import Message, Request, Text
from modelyard.protocols.openai.chat.dialect import CHAT, Chat

# By their field of the neutral request.
_TRANSLATED = {
    **dict.fromkeys(("temperature", "top_p", "top_k", "seed"), "sampling"),
    **dict.fromkeys(("frequency_penalty", "presence_penalty"), "sampling"),
    **dict.fromkeys(("max_tokens", "max_completion_tokens"), "max_output_tokens"),
    "stop": "stop",
    "reasoning_effort": "thinking",
    "response_format": "output_format",
}
_REASONING = frozenset({"reasoning_effort", "reasoning", "thinking"})
_ABSENT: Any = object()


@dataclass(frozen=True)
class ParameterEdit:
    removed: Collection[str]
    defaults: Mapping[str, Any]
    forced: Mapping[str, Any]

    def apply(self, call: Call, exchange: Exchange) -> None:
        if (body := exchange.body) is None:
            return
        dialect = exchange.dialect
        for name in self.removed:
            _write(body, name.split("."), _ABSENT)
        defaults, forced = self.defaults, self.forced
        if isinstance(dialect, BackendConversation):
            removal = RemoveParameters(with_synonyms(self.removed))
            removal(exchange)
            if not isinstance(dialect, Chat):
                if not _TRANSLATED.keys().isdisjoint({*defaults, *forced}):
                    self._translate(removal.applied_to(call), dialect, exchange, body)
                defaults, forced = _untranslated(defaults), _untranslated(forced)
        for name, value in defaults.items():
            rivals = _REASONING if name in _REASONING else with_synonyms([name])
            if all(_read(body, each.split(".")) is None for each in rivals):
                _write(body, name.split("."), value)
        for name, value in forced.items():
            for synonym in with_synonyms([name]) - forced.keys():
                body.remove(synonym)
            _write(body, name.split("."), value)

    def _translate(
        self, asked: Request, dialect: BackendConversation, exchange: Exchange, body: Body
    ) -> None:
        """Changes the body as these parameters change a translation of the request."""
        asked = replace(asked, messages=[Message("user", [Text(".")])], tools=[], tool_choice=None)
        values = {name: value for name, value in self.defaults.items() if not _has(asked, name)}
        values = {name: value for name, value in {**values, **self.forced}.items() if name in _TRANSLATED}
        raw = encode_json({"messages": [{"role": "user", "content": "."}], **values})
        given = CHAT.read_call("POST", "", {}, raw).request
        changes = {_TRANSLATED[name]: getattr(given, _TRANSLATED[name]) for name in values}
        wanted = replace(asked, **{**changes, "sampling": {**asked.sampling, **given.sampling}})
        before, after = (dialect.write_request(each, exchange.target) for each in (asked, wanted))
        _write_difference(body, [], before, after)


def _untranslated(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in _TRANSLATED}


def _has(request: Request, name: str) -> bool:
    field = _TRANSLATED.get(name, "sampling")
    return name in request.sampling if field == "sampling" else bool(getattr(request, field))


def _write_difference(body: Body, path: list[str], before: Any, after: Any) -> None:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in {**before, **after}:
            _write_difference(body, [*path, key], before.get(key, _ABSENT), after.get(key, _ABSENT))
    elif before != after:
        _write(body, path, after)


def _read(body: Body, path: list[str]) -> Any:
    value = body.get(path[0])
    for key in path[1:]:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _write(body: Body, path: list[str], value: Any) -> None:
    name, *inside = path
    if value is not _ABSENT:
        body[name] = _with(body.get(name), inside, value) if inside else value
    elif not inside:
        body.remove(name)
    elif _read(body, path) is not None:
        body[name] = _with(body.get(name), inside, value)


def _with(holder: Any, path: list[str], value: Any) -> Any:
    """A copy, since the holder may be one of the document's own values."""
    if not path:
        return value
    members = dict(holder) if isinstance(holder, dict) else {}
    members[path[0]] = _with(members.get(path[0]), path[1:], value)
    return {key: each for key, each in members.items() if each is not _ABSENT}
