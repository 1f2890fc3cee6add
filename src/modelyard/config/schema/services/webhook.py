"""`global.services.budget_webhook`."""

from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator

from modelyard.config.schema.models.headers import HeaderName, HeaderValue
from modelyard.config.schema.section import Section


class Webhook(Section):
    refuses_unknown_keys = True

    url: SecretStr = Field(description="Is sent a JSON POST at 80% and at 100% of a key's or team's budget.")
    headers: dict[HeaderName, HeaderValue] = Field(
        default={}, description="Sent with each POST, for example to authenticate it."
    )

    @field_validator("url")
    @classmethod
    def _is_a_url(cls, url: SecretStr) -> SecretStr:
        text = url.get_secret_value().strip()
        parts = urlsplit(text)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("this is not a URL. Write one that starts with https://")
        return SecretStr(text)
