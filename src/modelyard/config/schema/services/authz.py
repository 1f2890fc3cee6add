"""`global.services.authz`: who is calling, and where each user's upstream key comes from."""

from typing import Literal

from pydantic import Field

from modelyard.config import catalog
from modelyard.config.report import Report, choices
from modelyard.config.schema.models.headers import HeaderName
from modelyard.config.schema.section import EMPTY, Section


class IdentityHeaders(Section):
    user_id_header: HeaderName = "x-authz-user-id"
    user_groups_header: HeaderName = "x-authz-user-groups"


class KeyProvider(Section):
    type: Literal["header-injection", "static-config"]
    headers: dict[str, HeaderName] = Field(default_factory=dict)  # by provider

    def check(self, report: Report) -> None:
        for provider, header in self.headers.items():
            place = report.at("headers", provider)
            if header in ("authorization", "x-api-key", "api-key", "x-goog-api-key"):
                place.error(f"{header} carries this gateway's own keys", "Use one such as x-user-openai-key.")
            if provider not in catalog.providers():
                place.strict(f'there is no provider "{provider}"', choices(provider, catalog.providers()))


class AuthzSettings(Section):
    refuses_unknown_keys = True

    fail_open: bool = False
    identity: IdentityHeaders = EMPTY
    providers: tuple[KeyProvider, ...] = ()

    def check(self, report: Report) -> None:
        if len(self.providers) > 1 and self.providers[0].type == "static-config":
            report.at("providers", 0).warning("a caller's own key is always tried first", "List this last.")
