"""`global.services.authz`: who is calling, and where each user's upstream key comes from."""

from typing import Literal

from pydantic import Field

from modelyard.config import catalog
from modelyard.config.report import Report, choices
from modelyard.config.schema.models.headers import HeaderName
from modelyard.config.schema.section import EMPTY, Section


class IdentityHeaders(Section):
    user_id_header: HeaderName = "x-authz-user-id"
    """The request header that names the user."""
    user_groups_header: HeaderName = "x-authz-user-groups"
    """The request header that lists the user's groups, separated by commas."""


class KeyProvider(Section):
    type: Literal["header-injection", "static-config"]
    """`header-injection` takes the provider's key from a header of the request. `static-config` lets callers
    without one use the key in this document."""
    headers: dict[str, HeaderName] = Field(default_factory=dict)
    """For `header-injection`, the header that carries the key, by provider, such as
    `{openai: x-user-openai-key}`. Providers that are not listed keep this document's key."""

    def check(self, report: Report) -> None:
        for provider, header in self.headers.items():
            place = report.at("headers", provider)
            if header in ("authorization", "x-api-key", "api-key", "x-goog-api-key", "x-litellm-api-key"):
                place.error(f"{header} carries this gateway's own keys", "Use one such as x-user-openai-key.")
            if provider not in catalog.providers():
                place.strict(f'there is no provider "{provider}"', choices(provider, catalog.providers()))


class AuthzSettings(Section):
    refuses_unknown_keys = True

    fail_open: bool = False
    """When a caller has no provider key and `static-config` is not listed, send the request on with no key
    instead of answering 401."""
    identity: IdentityHeaders = EMPTY
    """The headers that identify the caller, on listeners with `identity.trust_headers`."""
    providers: tuple[KeyProvider, ...] = ()
    """Where the key sent to a provider comes from, so that each user can bring their own. Unset, this
    document's keys are used."""

    def check(self, report: Report) -> None:
        if len(self.providers) > 1 and self.providers[0].type == "static-config":
            report.at("providers", 0).warning("a caller's own key is always tried first", "List this last.")
