"""Where Envoy finds the gateway.

Whoever can reach the processor can claim to be any client, and is given backends' keys. So it listens
on a socket in a folder that only its owner can enter, or else on a port that asks for a token.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from modelyard.base.folders import state_folder
from modelyard.base.problems import UserError
from modelyard.config.origin import Origin
from modelyard.config.schema.access import split_address

TOKEN_VARIABLE = "MODELYARD_ENVOY_TOKEN"
TOKEN_HEADER = "x-modelyard-token"
MODEL_HEADER = "x-selected-model"
TICKET_HEADER = "x-vsr-ticket"  # a random name for one request, which Envoy makes up
OUR_REPLY = "modelyard"  # the details of an immediate response, which tell it from Envoy's own errors

# What Envoy tells the processor besides the headers.
PEER, ROUTE_NAME = "source.address", "xds.route_name"
REPLY_DETAILS = "response.code_details"
REPLICA_PLACE = "xds.upstream_host_metadata.filter_metadata.modelyard.place"

_SHORTEST_TOKEN = 16
_LONGEST_SOCKET_PATH = 103


@dataclass(frozen=True)
class Wiring:
    processor: Origin
    replies: Origin  # the listener from which Envoy fetches what the gateway delivers itself
    admin: Origin | None

    @classmethod
    def in_folder(cls, folder: Path) -> Self:
        paths = [str(folder / name) for name in ("proc", "reply", "admin")]
        if len(os.fsencode(paths[-1])) > _LONGEST_SOCKET_PATH:
            raise UserError(f"The path {folder} is too long for a socket. Use --extproc-address.")
        processor, replies, admin = (Origin(path, is_unix_socket=True) for path in paths)
        return cls(processor, replies, admin)

    @classmethod
    def for_own_envoy(cls, address: str | None, first_port: int) -> Self:
        """The same for `serve` and `config envoy`, which run apart."""
        if address is None:
            wiring = cls.in_folder(folder := state_folder() / f"envoy-{first_port}")
            # Envoy may start before the gateway, and exits if its admin socket has no folder.
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o700)
            return wiring
        try:
            host, port = split_address(address)
        except ValueError as error:
            raise UserError(f"--extproc-address: {error}.") from None
        if not 0 < port < 65535:
            raise UserError("--extproc-address needs a port from 1 to 65534: the next one is used too.")
        return cls(Origin(host, port), Origin(host, port + 1), None)

    def token(self) -> str | None:
        if self.processor.is_unix_socket:
            return None
        token = os.environ.get(TOKEN_VARIABLE, "")
        if len(token) < _SHORTEST_TOKEN or not (token.isascii() and token.isprintable()) or " " in token:
            raise UserError(
                f"--extproc-address needs a token. Set {TOKEN_VARIABLE}, here and for Envoy, "
                f"to {_SHORTEST_TOKEN} or more random letters and digits."
            )
        return token
