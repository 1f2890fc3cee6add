"""Access tokens from Microsoft Entra ID, by Azure's default chain of credentials."""

import time

from azure.identity import DefaultAzureCredential

from modelyard.config.identity import CloudIdentity
from modelyard.delivery.clouds.credential import Credential, fixed_headers


class AzureSource:
    remedy = (
        "Run `az login`, set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET, "
        "or give the backend an api_key_env."
    )

    def __init__(self, identity: CloudIdentity) -> None:
        self._scope = identity.scope

    def fetch(self) -> Credential:
        with DefaultAzureCredential() as chain:
            token = chain.get_token(self._scope)
        sign = fixed_headers({"authorization": f"Bearer {token.token}"})
        return Credential(sign, token.expires_on - time.time())
