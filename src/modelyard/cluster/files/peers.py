"""Other machines as a source of files, which are asked for by hash alone."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Iterable, Sequence

from modelyard.base.hosts import bracketed
from modelyard.cluster.link import Link
from modelyard.cluster.messages import PREFIX, AssetQuery, HeldAsset, HeldAssets
from modelyard.config.schema.cluster import node_address
from modelyard.local.assets.index import HashIndex
from modelyard.local.assets.sources import AssetOffer
from modelyard.protocols.errors import GatewayError

# A lookup reads only an index. A node that takes longer is not worth holding a load up for.
_LOOKUP_SECONDS = 5.0


async def held_here(index: HashIndex, hashes: Iterable[str]) -> list[HeldAsset]:
    files = await asyncio.to_thread(lambda: list(filter(None, map(index.find, set(hashes)))))
    return [HeldAsset(it.digest, it.size, ascii(it.path.name)[1:-1][:255]) for it in files]


async def held_by(links: Iterable[Link], hashes: Collection[str]) -> list[HeldAsset]:
    """Each with its node's configured address, not one that the node reports."""

    async def ask(link: Link) -> Iterable[HeldAsset]:
        with contextlib.suppress(GatewayError):
            answer = await link.ask("assets/lookup", HeldAssets, _LOOKUP_SECONDS, AssetQuery(list(hashes)))
            wanted = set(hashes)
            found = {it.sha256: it for it in answer.assets if it.sha256 in wanted}
            return [HeldAsset(it.sha256, it.size, it.filename, link.url) for it in found.values()]
        return ()

    return [asset for assets in await asyncio.gather(*map(ask, links)) for asset in assets]


class MastersPeers:
    def __init__(self, links: Callable[[], Sequence[Link]]) -> None:
        self._links = links

    async def offers(self, digest: str) -> list[AssetOffer]:
        links = {link.url: link for link in self._links()}
        return [
            _offer(it, it.node_url, links[it.node_url].token)
            for it in await held_by(links.values(), [digest])
        ]


class SlavesPeers:
    """A slave knows only its master, which names no address that its own document does not list."""

    def __init__(self, master: Link) -> None:
        self._master = master

    async def offers(self, digest: str) -> list[AssetOffer]:
        master, offers = self._master, []
        answer = await master.ask(
            "assets/lookup-cluster", HeldAssets, 2 * _LOOKUP_SECONDS, AssetQuery([digest])
        )
        for asset in answer.assets:
            with contextlib.suppress(ValueError):
                if asset.sha256 == digest:
                    offers.append(_offer(asset, asset.node_url or master.url, master.token))
        return offers


def _offer(asset: HeldAsset, node_url: str, token: str) -> AssetOffer:
    origin, path = node_address(node_url)
    host = bracketed(origin.host)
    url = f"{'https' if origin.is_tls else 'http'}://{host}:{origin.port}{path}{PREFIX}assets/{asset.sha256}"
    return AssetOffer(url, asset.size, {"Authorization": f"Bearer {token}"}, node_url)
