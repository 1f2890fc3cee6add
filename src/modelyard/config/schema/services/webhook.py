"""`global.services.budget_webhook`."""

from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator

from modelyard.config.schema.models.headers import HeaderName, HeaderValue
from modelyard.config.schema.section import Section


class Webhook(Section):
    refuses_unknown_keys = True

    url: SecretStr
    """The address that gets a JSON POST when a key or team reaches 80% of its budget, and again at 100%.
    Slack's and Mattermost's incoming webhooks work."""
    headers: dict[HeaderName, HeaderValue] = Field(default={})
    """Headers to send with each POST, for example to authenticate it."""

    @field_validator("url")
    @classmethod
    def _is_a_url(cls, url: SecretStr) -> SecretStr:
        text = url.get_secret_value().strip()
        parts = urlsplit(text)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("this is not a URL. Write one that starts with https://")
        return SecretStr(text)
