"""One request from a client, as it travels from the door to a backend."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import msgspec
from msgspec import Struct, structs

from modelyard.base.allowed_names import AllowedNames
from modelyard.base.limits import Budget, Quota
from modelyard.protocols.body import Body
from modelyard.protocols.neutral.request import Request
from modelyard.protocols.neutral.tokens import estimate_input_tokens
from modelyard.protocols.trace import Trace

if TYPE_CHECKING:
    from modelyard.protocols.dialect import Dialect


@dataclass(frozen=True, slots=True)
class Caller:
    """Who is asking, as the door established it."""

    key_id: str = ""  # stands for the key without revealing it; empty where no key is needed
    key_name: str = ""  # what logs and usage call the key
    user: str | None = None  # set only from the headers of a trusted peer
    groups: frozenset[str] = frozenset()
    team: str = ""  # the key's
    allowed_models: AllowedNames | None = None
    private_only: bool = False
    quotas: tuple[Quota, ...] = ()  # the key's own, shared by all who use it
    budget: Budget | None = None  # the key's own
    shared_budgets: tuple[Budget, ...] = ()  # those that other keys spend too, each under its `account`
    budgets: tuple[Budget, ...] = field(init=False)  # a request counts against all of them
    # By provider, in place of the document's key: the caller's own, "" for none, or None to refuse them.
    upstream_keys: Mapping[str, str | None] | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        own = (self.budget,) if self.budget else ()
        object.__setattr__(self, "budgets", own + self.shared_budgets)

    def may_use(self, model: str | None) -> bool:
        return self.allowed_models is None or model in self.allowed_models

    def as_private(self) -> Caller:
        return self if self.private_only else replace(self, private_only=True)


ANONYMOUS = Caller()


class Call(Struct, eq=False):
    dialect: Dialect
    method: str
    target: str  # the path and query, as the client wrote them
    headers: dict[bytes, bytes]  # names in lower case
    raw: bytes  # the body as it came
    body: Body | None = None  # None unless the body is JSON
    model: str | None = None  # the name that was asked for
    stream: bool = False
    caller: Caller = ANONYMOUS
    request_id: bytes = b""
    timeout: float | None = None  # the listener's, if it was set explicitly
    trace: Trace = msgspec.field(default_factory=Trace)
    proxy: object = None  # the proxy in front of the gateway, if it can forward this request itself
    # Seconds that a local model then stays loaded while idle, in place of its own time. May be 0 or math.inf.
    idle_unload: float | None = None
    _request: Request | None = None
    _input_tokens: int | None = None

    @property
    def request(self) -> Request:
        """The body in neutral form, read on first use and shared after that: do not change it."""
        if self._request is None:
            self._request = self.dialect.read_request(self)
        return self._request

    def without_history(self, member: str) -> Call:
        """A copy whose request may lack the history, which is most of the cost of reading it."""
        if self._request is not None or self.body is None:
            return self
        body = self.body.copy()
        body.remove(member)
        return self.changed(body=body)

    @property
    def input_tokens(self) -> int:
        """An estimate for `request`, which routing, limits and budgets all ask for."""
        if self._input_tokens is None:
            self._input_tokens = estimate_input_tokens(self.request)
        return self._input_tokens

    def make_private(self) -> None:
        """From now on the call, and whatever is asked on its behalf, may reach private backends only."""
        self.caller = self.caller.as_private()

    def with_request(self, request: Request) -> Call:
        """A copy that reads as `request`. Its body is unchanged."""
        return structs.replace(self, _request=request, _input_tokens=None)

    def changed(self, **fields: Any) -> Self:
        """A copy with other fields, whose request is read afresh."""
        return structs.replace(self, **fields, _request=None, _input_tokens=None)
