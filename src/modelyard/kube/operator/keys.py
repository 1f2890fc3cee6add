"""The Secret that holds a gateway's keys. It is only created, so no permission to read Secrets is needed."""

import secrets

from modelyard.kube.api import Api, ApiError
from modelyard.kube.kinds import SECRET, Json

# Each of `auth`'s lists, and the Secret's entry and environment variable that fills it.
KEY_VARIABLES = {"inference_keys": "MODELYARD_API_KEY", "admin_keys": "MODELYARD_ADMIN_KEY"}


async def create_keys(api: Api, name: str, metadata: Json) -> str | None:
    """The new Secret's UID, or None if there is one already."""
    keys = {variable: f"my-{secrets.token_urlsafe(24)}" for variable in KEY_VARIABLES.values()}
    try:
        made = await api.create(SECRET, SECRET.object(name, metadata=metadata, stringData=keys))
    except ApiError as error:
        if error.status != 409:
            raise
        return None
    return str(made["metadata"]["uid"])
