"""Whose cloud credentials a backend's requests carry. Nothing here is a secret."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

Cloud = Literal["aws", "google", "azure"]  # each is also the name of an extra

# In a path, stands for the project that Google's credentials belong to.
OWN_PROJECT = "{project}"

_LIBRARIES: dict[Cloud, str] = {"aws": "botocore", "google": "google.auth", "azure": "azure.identity"}


@dataclass(frozen=True)
class CloudIdentity:
    cloud: Cloud
    scope: str  # what the credentials are for: AWS's service name, or an OAuth scope
    region: str = ""  # part of AWS's signature
    profile: str | None = None
    credentials_file: Path | None = None


@dataclass(frozen=True)
class CloudSpec:
    """What a backend in a cloud does to a request, beyond what any endpoint does."""

    identity: CloudIdentity | None = None  # None if it has a key instead
    publisher: str = ""  # goes before a model's name that has none
    is_claude_on_vertex: bool = False


def is_installed(cloud: Cloud) -> bool:
    try:
        return find_spec(_LIBRARIES[cloud]) is not None
    except ImportError:
        return False


def how_to_install(cloud: Cloud) -> str:
    return f"Install modelyard with its {cloud} extra, as modelyard[{cloud}]."
