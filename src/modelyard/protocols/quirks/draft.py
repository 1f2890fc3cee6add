"""The request that a backend is about to be sent, as the rules see it in any dialect."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, ClassVar

from msgspec import Raw
from stringzilla import Str

from modelyard.protocols.body import Body, decode_json, encode_json
from modelyard.protocols.editing.members import blocks, searchable
from modelyard.protocols.json_fields import decoder, raw_member
from modelyard.protocols.quirks.kinds import Quirk
from modelyard.protocols.quirks.schemas import Fitter, Schema
from modelyard.protocols.quirks.target import Target

Rule = tuple[Quirk, Callable[[Any], None]]  # a quirk, and the repair of a `Draft` that it calls for

_LARGEST_REMEMBERED = 2**18
_ROLE = b'"role"'


class Draft(ABC):
    """Decodes no more than a rule asks for, and changes nothing that the call itself holds."""

    history: ClassVar[str] = "messages"
    # For what only this dialect can say. They run before and after the common rules.
    first_rules: ClassVar[Sequence[Rule]] = ()
    last_rules: ClassVar[Sequence[Rule]] = ()

    _turns: list[Body] | None = None
    _written: Str | None = None

    def __init__(self, body: Body, target: Target, headers: dict[bytes, bytes]) -> None:
        self.body = body
        self.target = target
        self.headers = headers

    @property
    @abstractmethod
    def effort(self) -> Any: ...

    @abstractmethod
    def set_effort(self, effort: str) -> None: ...

    @abstractmethod
    def stop_thinking(self) -> None: ...

    @property
    @abstractmethod
    def output_format(self) -> Schema | None:
        """A copy of what holds the answer's `schema`, which has none for any JSON object. None for text."""

    @abstractmethod
    def set_output_format(self, output: Schema | None) -> None: ...

    @property
    def is_thinking(self) -> bool:
        kind = self.member("thinking").get("type")
        if kind == "disabled" or self.effort == "none":
            return False
        return bool(kind or self.effort) or not self.target.has("thinks_only_if_asked")

    @property
    def forced_tool(self) -> str | None:
        """Its name, "" if any tool will do, or None if the model may answer in words."""
        choice = self.body.get("tool_choice")
        if type(choice) is dict and choice.get("type") == "function":
            return str(choice.get("function", choice)["name"])
        return "" if choice in ("required", "any") else None

    def set_tool_choice(self, *, is_forced: bool) -> None:
        self.body["tool_choice"] = "required" if is_forced else "auto"

    def member(self, key: str) -> dict[str, Any]:
        """A copy of a member that is an object."""
        value = self.body.get(key)
        return dict(value) if type(value) is dict else {}

    def set_within(self, key: str, inner: str, value: Any) -> None:
        """None removes it."""
        members = self.member(key) | {inner: value}
        if value is None:
            del members[inner]
        self.body[key] = members

    def drop(self, *keys: str) -> None:
        for key in keys:
            if key in self.body.members:
                self.body.remove(key)
                self.target.dropped.append(key)

    def rename(self, old: str, new: str) -> None:
        if old in self.body.members:
            value = self.body.members.pop(old)
            if self.body.get(new) is None:
                self.body[new] = value

    @property
    def turns(self) -> list[Body]:
        """The history. Call `keep_turns` after changing it."""
        if self._turns is None:
            value = self.body.members.get(self.history, [])
            if type(value) is Raw:
                self._turns = list(map(Body, decoder(list[dict[str, Raw]]).decode(value)))
            else:
                self._turns = [Body.parse(bytes(it)) if type(it) is Raw else Body({**it}) for it in value]
        return self._turns

    @property
    def roles(self) -> list[Any]:
        return [turn.get("role") for turn in self.turns]

    def has_role(self, role: str) -> bool:
        """May be true in error, while the history has not been decoded."""
        return self.mentions(encode_json(role)) if self._turns is None else role in self.roles

    def has_member(self, key: str) -> bool:
        """Whether any turn has it. May be true in error, as `has_role` may."""
        if self._turns is None:
            return self.mentions(encode_json(key))
        return any(key in turn.members for turn in self._turns)

    def keep_turns(self) -> None:
        self.body[self.history] = [turn.members for turn in self.turns]

    @property
    def written_history(self) -> Str:
        """Its JSON before any repair. Searching this is far quicker than decoding it."""
        if self._written is None:
            self._written = searchable(self.body, self.history)
        return self._written

    def mentions(self, mark: bytes) -> bool:
        return mark in self.written_history

    def has_late_role(self, *roles: str) -> bool:
        """Whether any turn but the first has one. May be true in error, as `has_role` may."""
        history = self.written_history
        second = history.find(_ROLE, history.find(_ROLE) + 1)
        return second >= 0 and any(history.find(encode_json(role), second) >= 0 for role in roles)

    @property
    def prefill(self) -> Body | None:
        """The last turn, if it is text that the assistant is to continue."""
        at = self.written_history.rfind(_ROLE)
        if at < 0 or b"assistant" not in self.written_history[at : at + 30]:
            return None
        last = self.turns[-1]
        parts = blocks(last.get("content"))
        is_text = not parts or parts[-1].get("type") in ("text", "output_text")
        return last if is_text and last.get("role") == "assistant" and not last.get("tool_calls") else None

    def add_note(self, text: str) -> None:
        """Says it after the user's last words, which leaves the cached prefix alone."""
        turns = self.turns
        at = len(turns)
        while at and turns[at - 1].get("role") in ("assistant", "system"):
            at -= 1
        if at and (last := turns[at - 1]).get("role") == "user":
            said = last.get("content")
            last["content"] = f"{said}\n\n{text}" if type(said) is str else [*blocks(said), *blocks(text)]
        else:
            turns.insert(at, Body({"role": "user", "content": text}))
        self.keep_turns()

    def fit_tools(self, fitter: Fitter) -> None:
        if "tools" in self.body.members:
            tools = bytes(raw_member(self.body, "tools"))
            fit = _fit_same_tools if len(tools) <= _LARGEST_REMEMBERED else _fit_tools
            fitted, changed = fit(tools, fitter)
            if changed:
                self.body["tools"] = fitted
                self.target.adjusted += changed

    def fit_output(self, fitter: Fitter) -> None:
        output = self.output_format
        if output and type(output.get("schema")) is dict and (changed := fitter(output, "schema")):
            self.set_output_format(output)
            self.target.adjusted += (f"output_schema.{keyword}" for keyword in changed)

    def decoded(self, key: str) -> Any:
        """A member that may be changed at any depth. None if it is absent."""
        return decode_json(raw_member(self.body, key)) if key in self.body.members else None


def _fit_tools(written: bytes, fitter: Fitter) -> tuple[Raw | None, tuple[str, ...]]:
    tools = decode_json(written)
    changed = [
        f"tools.{function.get('name')}.{keyword}"
        for function in _functions(tools)
        for key in ("parameters", "input_schema")
        if type(function.get(key)) is dict
        for keyword in fitter(function, key)
    ]
    return Raw(encode_json(tools)) if changed else None, tuple(dict.fromkeys(changed))


# An agent offers the same tools on every turn.
_fit_same_tools = lru_cache(maxsize=32)(_fit_tools)


def _functions(tools: Any) -> Iterator[Schema]:
    for tool in tools or ():
        yield tool.get("function") or tool
        yield from _functions(tool.get("tools"))  # those of a namespace
