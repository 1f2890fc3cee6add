"""Takes the secrets that a SemanticRouter has inline out of its document, which goes in a ConfigMap."""

import hashlib
from functools import lru_cache
from typing import Any

from modelyard.config.editing.hiding import hide_values
from modelyard.kube.kinds import Json


def without_secrets(document: Json, salt: str) -> tuple[Json, dict[str, str]]:
    """The document with a variable for each secret, and their values. `$` is escaped in the document."""
    secrets: dict[str, str] = {}

    def replaced(value: Any, shown: Any) -> Any:
        if isinstance(value, dict):
            return {key: replaced(each, shown[key]) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(replaced, value, shown))
        if value == shown or not isinstance(value, str):
            return value
        variable = _variable_for(value, salt)
        secrets[variable] = value.replace("$$", "$")
        return f"${{{variable}}}"

    return replaced(document, hide_values(document)), secrets


@lru_cache(maxsize=1024)
def _variable_for(secret: str, salt: str) -> str:
    """Named for its value, so that no pod fills a new config with an old secret.

    The name is in the ConfigMap, so the hash is one made for passwords.
    """
    digest = hashlib.scrypt(secret.encode(), salt=salt.encode(), n=2**14, r=8, p=1, dklen=8)
    return f"MODELYARD_SECRET_{digest.hex().upper()}"
