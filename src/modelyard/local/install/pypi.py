"""Finds a package's files on PyPI, or on the index that pip or uv is set to. Calls block."""

import json
import os

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

from modelyard.local.install.fetching import RemoteFile, Unavailable, read_url


def package_files(package: str) -> list[RemoteFile]:
    from pypi_simple import ACCEPT_JSON_ONLY, PYPI_SIMPLE_ENDPOINT, ProjectPage

    index = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("PIP_INDEX_URL") or PYPI_SIMPLE_ENDPOINT
    page = f"{index.rstrip('/')}/{package}/"
    answer = read_url(page, {"Accept": ACCEPT_JSON_ONLY})
    try:
        files = ProjectPage.from_json_data(json.loads(answer), page).packages
    except ValueError as error:
        raise Unavailable(f"The index's list of {package}'s files cannot be read: {error}.") from error
    return [
        RemoteFile(each.filename, each.url, each.size, each.digests.get("sha256"))
        for each in files
        if not each.is_yanked and each.size is not None
    ]


def newest_wheel(package: str, versions: str) -> tuple[RemoteFile, str]:
    """The one for this Python and machine, and its version. `versions` is a range such as `>=1,<2`."""
    try:
        wanted = SpecifierSet(versions)
    except InvalidSpecifier:
        raise Unavailable(f"{versions.lstrip('=')} is not a version. Write one such as 1.3.0.") from None
    ours, wheels = set(sys_tags()), {}
    for file in package_files(package):
        if file.name.endswith(".whl"):
            _, version, _, tags = parse_wheel_filename(file.name)
            if not version.is_prerelease and version in wanted and not ours.isdisjoint(tags):
                wheels[version] = file
    if not wheels:
        raise Unavailable(f"PyPI has no {package}{versions} for this machine.")
    return wheels[max(wheels)], str(max(wheels))
