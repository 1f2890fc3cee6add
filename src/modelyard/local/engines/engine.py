"""What the yard needs of an engine. An adapter never changes, and starts no server."""

import functools
import ipaddress
import os
import re
import secrets
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from modelyard.config.schema.local import EngineSettings
from modelyard.delivery.backend import Contract
from modelyard.kcpps.config import Kcpps
from modelyard.local.install.binaries import Binary
from modelyard.local.running.engine_client import EngineClient
from modelyard.local.running.turns import Turns
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError

LOOPBACK = "127.0.0.1"

# Engines answer any origin, so without a key a web page could go round the gateway's guard.
ENGINE_KEY = secrets.token_hex(24)
KEY_HEADERS: Mapping[bytes, bytes] = {b"authorization": f"Bearer {ENGINE_KEY}".encode()}

# How much of a config one process holds. KoboldCpp holds `all` but separate embeddings.
EngineScope = Literal["all", "text", "embeddings", "image", "transcription", "speech"]

# LLAMA_ARG_* variables act as flags, and an engine has no use for the providers' credentials.
_NOT_INHERITED = re.compile(r"^(LLAMA_ARG_|KCPP_)|(_KEY|_TOKEN|SECRET|PASSWORD)$", re.I)


class CannotLaunch(GatewayError):
    """A launch failure that was found before anything was stopped or started."""

    def __init__(self, config: Kcpps, reason: str) -> None:
        super().__init__(503, "model_load_failed", f'Model "{config.id}" cannot be loaded: {reason}')


@dataclass(frozen=True)
class Setup:
    """The yard's and the operator's side of a launch."""

    binary: Binary
    port: int
    scratch: Path  # exists, is private to this launch, and outlives its process
    settings: EngineSettings  # the engine's section of the document, whose `extra_args` are applied
    extra_args: tuple[str, ...] = ()  # the yard's and one model's; they go last, so they win
    trusts_config: bool = False  # `models.trust_configs`
    host: str = LOOPBACK


@dataclass(frozen=True)
class Launch:
    arguments: tuple[str, ...]  # the program first
    environment: Mapping[str, str] = field(repr=False)  # the whole of it
    folder: Path
    warnings: tuple[str, ...] = ()  # settings that were not applied
    secrets: tuple[str, ...] = field(default=(ENGINE_KEY,), repr=False)  # hidden in its output
    turns: Callable[[EngineClient], Turns[Any]] | None = None  # set if requests may have to wait for others
    needs_checkpoints_up_to: float = 0  # a saved prompt of so many tokens is of no use without them


class Engine(ABC):
    name: str  # as `find_binary` knows it
    scope: EngineScope
    probe_path = "/health"  # ready once this answers 200
    has_open_routes = False  # that no key guards
    headers: Mapping[bytes, bytes] = KEY_HEADERS  # for the probe, and any other request of the yard's own

    @abstractmethod
    def launch(self, config: Kcpps, setup: Setup) -> Launch:
        """Check the config and its files. May block. Raises CannotLaunch."""

    @abstractmethod
    def contract(self, config: Kcpps, call: Call, *, injects_defaults: bool = True) -> Contract:
        """Holds for any process launched from a config with the same `runtime_key`. Raises GatewayError.

        Runs on the event loop, so it reads no file. `injects_defaults` is `models.inject_request_defaults`.
        """

    def having_read(self, config: Kcpps) -> "Engine":
        """This engine, knowing what its `contract` needs from the config's model files. Blocks."""
        return self

    def context_size(self, config: Kcpps) -> int | None:
        """The tokens that one request may fill, if the config says. May block.

        An embedding model's also depends on its header: see `embedding_context`.
        """
        return config.context_size


@functools.cache
def hidden_loopback() -> str:
    """A random loopback address. A web page can scan the ports of 127.0.0.1, but not of 16 million."""
    address = str(ipaddress.IPv4Address("127.1.0.1") + secrets.randbelow(254 * 2**16 - 2))
    try:
        socket.create_server((address, 0)).close()
    except OSError:  # macOS has only 127.0.0.1
        return LOOPBACK
    return address


def environment_for(binary: Binary, **variables: str) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not _NOT_INHERITED.search(name)}
    return {**inherited, **binary.environment, **variables}
