"""A gateway's keys and other Secrets. They are never read or changed, so no permission for that is needed."""

import secrets

from modelyard.kube.api import Api, ApiError
from modelyard.kube.kinds import SECRET, Json

# Each of `auth`'s lists, and the Secret's entry and environment variable that fills it.
KEY_VARIABLES = {"inference_keys": "MODELYARD_API_KEY", "admin_keys": "MODELYARD_ADMIN_KEY"}


async def create_keys(api: Api, name: str, metadata: Json, *, is_dry_run: bool = False) -> bool:
    """False if there is such a Secret already."""
    keys = {variable: f"my-{secrets.token_urlsafe(24)}" for variable in KEY_VARIABLES.values()}
    return await create_secret(api, name, metadata, keys, is_dry_run=is_dry_run)


async def create_secret(
    api: Api, name: str, metadata: Json, entries: dict[str, str], *, is_dry_run: bool = False
) -> bool:
    secret = SECRET.object(name, metadata=metadata, stringData=entries)
    try:
        await api.create(SECRET, secret, is_dry_run=is_dry_run)
    except ApiError as error:
        if error.status != 409:
            raise
        return False
    return True
