"""What a key or a team may do, and how that is read from a command or a request."""

import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from modelyard.base.limits import Budget, Quota
from modelyard.base.problems import UserError

_NAME = re.compile(r"\w[\w.@+-]{0,63}")
_SECONDS_PER = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_AMOUNT = re.compile(r"([0-9]{1,6}(?:\.[0-9]+)?) ?([smhdw])")
_LATEST = int(datetime(3000, 1, 1, tzinfo=UTC).timestamp())
_Count = Annotated[int, Meta(ge=0, le=10**12)]


# Defaults are not stored and unknown fields are refused. So an older replica reads every key that it can
# enforce, and never admits one without a restriction that it does not know.
class Terms(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A limit of 0 is none."""

    name: str
    models: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    private_only: bool = False
    requests_per_minute: _Count = 0
    tokens_per_minute: _Count = 0
    budget: Annotated[float, Meta(ge=0, le=1e12)] | None = None
    budget_currency: Annotated[str, Meta(pattern=r"^[A-Z]{3}\Z")] = "USD"
    budget_period: Literal["day", "week", "month", "total"] = "month"

    @property
    def kind(self) -> str:
        raise NotImplementedError

    @property
    def allowance(self) -> Budget | None:
        return None if self.budget is None else Budget(self.budget, self.budget_currency, self.budget_period)

    @property
    def quota(self) -> Quota | None:
        quota = Quota(f"{self.kind} {self.name}", self.requests_per_minute, self.tokens_per_minute, 60)
        return quota if quota.requests or quota.tokens else None


class KeyTerms(Terms, frozen=True):
    """What a key may do. Its team's terms hold too."""

    admin: bool = False
    team: str | None = None
    expires_at: Annotated[int, Meta(ge=0, le=_LATEST)] | None = None  # in Unix time

    @property
    def kind(self) -> str:
        return "key"


class TeamTerms(Terms, frozen=True):
    """What the keys of a team may do between them."""

    @property
    def kind(self) -> str:
        return "team"

    @property
    def allowance(self) -> Budget | None:
        """No key's name has a colon, so no key has a team's account."""
        budget = super().allowance
        return budget and budget._replace(account=f"team:{self.name}", holder=f'the team "{self.name}"')


T = TypeVar("T", bound=Terms)


def read_terms(shape: type[T], written: Mapping[str, Any]) -> T:
    """A key's `expires`, which is a duration or a date, stands for `expires_at`. Raises UserError."""
    fields, kind = dict(written), shape("").kind
    if shape is KeyTerms and "expires" in fields:
        fields["expires_at"] = _read_expiry(fields.pop("expires"))
    try:
        terms = msgspec.convert(fields, shape)
    except msgspec.ValidationError as error:
        raise UserError(f"These are not the terms of a {kind}: {error}.") from None
    if not _NAME.fullmatch(terms.name):
        raise UserError(
            f"A {kind}'s name is 1 to 64 letters, digits and . _ @ + -, and starts with a letter or digit."
        )
    if not all(name.strip() and name.isprintable() for name in terms.models or ()):
        raise UserError("A model's name cannot be blank or hold control characters. For any model, give *.")
    return msgspec.structs.replace(terms, models=None) if "*" in (terms.models or ()) else terms


def amend(terms: T, changes: Mapping[str, Any]) -> T:
    """A null puts a field back to its default. Raises UserError."""
    fields = msgspec.structs.asdict(terms)
    for fixed in ("name", "admin"):
        if fixed in fields and changes.get(fixed, fields[fixed]) != fields[fixed]:
            raise UserError(f'"{fixed}" cannot be changed. Make another {terms.kind}.')
    merged = fields | dict(changes)
    return read_terms(
        type(terms),
        {name: value for name, value in merged.items() if value is not None or name not in fields},
    )


def read_duration(written: str) -> int | None:
    """The seconds in `90m`, `1d12h` or `0`. None if it is not a duration."""
    text = written.strip().lower()
    if text != "0" and (not text or _AMOUNT.sub("", text).strip()):
        return None
    return round(sum(float(amount) * _SECONDS_PER[unit] for amount, unit in _AMOUNT.findall(text)))


def readable_time(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M} UTC"


def _read_expiry(written: object) -> int | None:
    text, now = str(written).strip(), time.time()
    if written is None or text.lower() == "never":
        return None
    if (seconds := read_duration(text)) is not None:
        at = now + seconds
    else:
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            raise UserError(
                f'"{text[:100]}" is not an expiry. Write a duration such as 12h, 30d or 8w, '
                "a date such as 2030-01-31, or never."
            ) from None
        at = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if not now < at < _LATEST:
        raise UserError(f'A key cannot expire at "{text}". Give a time in the future, or never.')
    return round(at)
