"""Access tokens from Google's Application Default Credentials."""

from datetime import UTC, datetime
from typing import Any

import google.auth
from google.auth.transport.requests import Request

from modelyard.config.identity import CloudIdentity
from modelyard.delivery.clouds.credential import Credential, NoCredential, fixed_headers

_LIFETIME_IF_UNSTATED = 600


class GoogleSource:
    remedy = (
        "Run `gcloud auth application-default login`, set GOOGLE_APPLICATION_CREDENTIALS, "
        "or give the backend a credentials_file."
    )

    def __init__(self, identity: CloudIdentity) -> None:
        self._identity = identity

    def fetch(self) -> Credential:
        auth: Any = google.auth  # its functions have no annotations
        file, scopes = self._identity.credentials_file, [self._identity.scope]
        if file is None:
            credentials, project = auth.default(scopes)
        elif file.is_file():
            credentials, project = auth.load_credentials_from_file(str(file), scopes)
        else:
            raise NoCredential("the backend's credentials_file does not exist")
        credentials.refresh(Request())
        headers: dict[str, str] = {}
        credentials.apply(headers)
        expiry, now = credentials.expiry, datetime.now(UTC)
        lifetime = (expiry.replace(tzinfo=UTC) - now).total_seconds() if expiry else _LIFETIME_IF_UNSTATED
        return Credential(fixed_headers(headers), lifetime, project or credentials.quota_project_id)
