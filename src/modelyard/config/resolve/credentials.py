"""A backend's key and headers. No problem reported here quotes a key."""

import os
import re

from modelyard.config.catalog import Provider
from modelyard.config.report import Report
from modelyard.config.schema.models.providers import BackendRef
from modelyard.config.stored_keys import read_keys


def resolve_key(ref: BackendRef, report: Report) -> str | None:
    key, place, subject = ref.api_key and ref.api_key.get_secret_value().strip(), "api_key", "the key"
    if not key and (variable := ref.api_key_env):
        key, place, subject = os.environ.get(variable, "").strip(), "api_key_env", f"the key in {variable}"
        if not key and looks_like_a_key(variable):
            report.at(place).error(
                "this looks like a key, not the name of an environment variable",
                "Write the variable's name alone, with no $, or use api_key.",
            )
        elif not key:
            # Not an error: documents are validated where the keys are not, and one missing key
            # should not stop the other models. `serve` prints it on starting.
            report.at(place).warning(
                f"the environment variable {variable} is not set, so requests go to this backend with no key",
                "Set it before serving.",
            )
    if key and not re.fullmatch(r"[!-~]+", key):
        report.at(place).error(
            f"{subject} holds a space, a line break or a character that is not ASCII",
            "Copy the key alone; a word before it, such as Bearer, is the auth_prefix.",
        )
    return key or None


def stored_key(ref: BackendRef, url: str, report: Report) -> str | None:
    """Warnings only, as for a variable that is not set."""
    if (name := ref.api_key_stored) is None:
        return None
    stored = report.findings.new_keys.get(name) or read_keys().get(name)
    if stored is not None and stored.address == url:
        return stored.key
    reason = f"was stored for {stored.address}" if stored else "is not stored on this machine"
    report.at("api_key_stored").warning(
        f'the key "{name}" {reason}, so requests go to this backend with no key',
        "Type the key into the dashboard again, or use api_key_env.",
    )
    return None


def looks_like_a_key(name: str) -> bool:
    is_random = any(len(run) >= 16 and not run.isalpha() for run in name.split("_"))
    return (
        is_random
        or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)
        or (len(name) > 24 and not name.isupper())
    )


def auth_scheme(ref: BackendRef, provider: Provider) -> tuple[str, str]:
    """The header that carries the key, and the word before the key."""
    prefix = provider.auth_prefix if ref.auth_prefix is None else ref.auth_prefix
    return (ref.auth_header or provider.auth_header).lower(), prefix


def resolve_headers(ref: BackendRef, provider: Provider, key: str | None) -> dict[bytes, bytes]:
    headers = [*provider.headers.items()]
    headers += [(name, value.get_secret_value()) for name, value in ref.extra_headers.items()]
    if key:
        name, prefix = auth_scheme(ref, provider)
        headers.append((name, f"{prefix} {key}".lstrip()))
    return {name.lower().encode(): value.encode() for name, value in headers}
