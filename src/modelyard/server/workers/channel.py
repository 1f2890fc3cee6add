"""What the owner and a worker tell each other, over a pair of sockets that no third process has."""

import asyncio
import pickle
from typing import Any, Literal, NamedTuple

from modelyard.accounting.keyring import StoredKeys
from modelyard.config.specs import Config
from modelyard.gateway.model_health import ModelHealth
from modelyard.telemetry.tally import Tally


class Assignment(NamedTuple):
    """The owner's own config, so that a worker never serves a file that the owner refused."""

    config: Config
    names: frozenset[str]  # of the models and routes that a worker serves itself
    routes: bool  # whether it serves routed requests
    shares_limits: bool  # whether quotas and budgets are counted in Valkey


OwnerOrder = Assignment | Literal["report", "save", "read keys", "stop"]


class WorkerSetup(NamedTuple):
    """The first message to a worker."""

    assignment: Assignment
    sockets: list[int]  # a descriptor for each listener
    conversations: int  # the descriptor of their table
    processes: int
    owner_port: int
    token: bytes
    keys: StoredKeys  # so that a new worker requires keys even if the store has lost them
    owner_token: str  # saving it to disk may have failed


class WorkerReport(NamedTuple):
    """A worker's answer to any order. Counts are sent once, and the owner keeps them."""

    order: int
    problem: str | None
    tallies: list[Tally]
    other_statuses: list[int]
    health: dict[str, ModelHealth]


def send(writer: asyncio.StreamWriter, message: WorkerReport | tuple[int, OwnerOrder | WorkerSetup]) -> None:
    if not writer.is_closing():
        data = pickle.dumps(message)
        writer.write(len(data).to_bytes(4) + data)


async def receive(reader: asyncio.StreamReader) -> Any:
    """None once the other process has gone."""
    try:
        return pickle.loads(await reader.readexactly(int.from_bytes(await reader.readexactly(4))))
    except (asyncio.IncompleteReadError, ConnectionError):
        return None
