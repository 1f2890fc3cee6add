"""The files that a machine's configs name by hash, and that it could only get from another.

Invariant: no download is deleted while another machine lacks it. Each machine is asked at the time, since
one that is away may have been given a config since it was last heard.
"""

import asyncio
import contextlib
import re
from collections.abc import Iterable, Sequence

from modelyard.base.problems import UserError
from modelyard.cluster.documents import noted_document
from modelyard.cluster.link import Link
from modelyard.cluster.messages import Lacking, Registration
from modelyard.config.load import load_config
from modelyard.config.schema.cluster import Cluster
from modelyard.config.schema.document import Document
from modelyard.local.assets.index import HashIndex
from modelyard.local.assets.unused import Unused, UnusedFolder
from modelyard.local.yard import Yard
from modelyard.protocols.errors import GatewayError


async def lacking_here(yard: Yard, node_id: str) -> Lacking:
    """Reads the files as text, so that a config with a typo in it counts too."""

    def find() -> Lacking:
        named = set()
        for file in yard.catalog.listing.read:
            with contextlib.suppress(FileNotFoundError):
                named.update(
                    re.findall(rb"\b[0-9a-f]{64}\b", file.read_bytes().replace(b"\0", b""))
                )  # or UTF-16
        digests = map(bytes.decode, named)
        return Lacking({digest: node_id for digest in digests if not yard.assets.index.find(digest)})

    await yard.refresh()
    return await asyncio.to_thread(find)


async def lacking_on(links: Iterable[Link], timeout: float) -> dict[str, str]:
    """Raises GatewayError unless every one of them answers."""
    asked = (link.ask("assets/lacking", Lacking, timeout) for link in links)
    lacking: dict[str, str] = {}
    for answer in await asyncio.gather(*asked, return_exceptions=True):
        if isinstance(answer, BaseException):
            raise answer
        lacking |= answer.nodes
    return lacking


def needed_elsewhere(document: Document, unused: Sequence[Unused]) -> list[str | None]:
    """For each download, a machine that needs it. Blocks. Raises UserError if one cannot be asked."""
    if not any(each.sizes for each in unused):
        return [None] * len(unused)
    lacking: dict[str, str] = {}
    for settings in _memberships(document):
        try:
            lacking |= asyncio.run(_ask(settings))
        except GatewayError as error:
            remedy = "If a node is gone for good, remove it from the master's cluster.slave_urls."
            if settings.role == "slave":
                remedy += " If this machine has left the cluster, remove `cluster` from its config."
            raise UserError(
                f"Another machine of the cluster may need these downloads. {error.message} {remedy}"
            ) from None
    index = HashIndex()
    return [next(filter(None, map(lacking.get, _digests(each, index))), None) for each in unused]


def _digests(download: Unused, index: HashIndex) -> list[str]:
    by_place = [download.folder.name] if isinstance(download, UnusedFolder) else []
    return [*by_place, *filter(None, map(index.known, download.sizes))]


def _memberships(document: Document) -> list[Cluster]:
    documents = [document]
    if document.cluster.role == "standalone":
        documents = [load_config(file).document for file in map(noted_document, ("master", "slave")) if file]
    return [each.cluster for each in documents if each.cluster.role != "standalone"]


async def _ask(settings: Cluster) -> dict[str, str]:
    urls = settings.slave_urls if settings.role == "master" else [settings.master_url]
    links = [Link(url, settings.secret) for url in urls]
    try:
        if settings.role == "master":
            return await lacking_on(links, settings.control_timeout)
        asker = Registration(settings.name, settings.public_url)
        return (
            await links[0].ask("assets/lacking-cluster", Lacking, 2 * settings.control_timeout, asker)
        ).nodes
    finally:
        for link in links:
            link.pool.close()
