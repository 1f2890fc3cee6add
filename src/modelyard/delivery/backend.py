"""A backend is anything that can be leased for an address.

Retries, ejection, fallback and translation are written over leases, and know nothing of where a
backend lives: a fixed endpoint, a local engine or a cluster node.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from modelyard.config import catalog
from modelyard.config.specs import BackendSpec
from modelyard.delivery.http.pool import ConnectionPool
from modelyard.delivery.http.reply import BackendReply
from modelyard.delivery.http.request import OutgoingRequest
from modelyard.delivery.preparing.client_headers import goes_to_private, header_filter
from modelyard.protocols.backend_dialects import target_for
from modelyard.protocols.call import Call
from modelyard.protocols.editing.model_parameters import ParameterEdit
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.exchange import Edit, Exchange
from modelyard.protocols.quirks.target import Target, Traits
from modelyard.protocols.trace import Trace

LoadState = Literal["loaded", "loading", "unloaded"]


@dataclass(frozen=True, slots=True)
class Contract:
    """How a backend is spoken to."""

    model: str  # what the backend calls the model; "" passes on the name that was asked for
    paths: Mapping[str, str]  # dialect name to path, the favourite first; "" means the client's own path
    headers: Mapping[bytes, bytes] = field(default_factory=dict, repr=False)
    edits: tuple[Edit, ...] = ()  # run last
    secret: str | None = field(default=None, repr=False)
    takes_stream_options: bool = False
    forwards: Callable[[bytes], bool] = goes_to_private  # which of the client's headers it is sent
    traits: Traits = field(default_factory=Traits)
    parameters: ParameterEdit | None = None  # run first

    def target(self) -> Target:
        return target_for(self.model, self.paths, self.traits)


class Lease(ABC):
    """The right to send one request. It holds the backend until it is released, exactly once."""

    @abstractmethod
    def send(self, request: OutgoingRequest, exchange: Exchange, trace: Trace) -> Awaitable[BackendReply]:
        """Resolves once the reply's headers are in. Raises AttemptFailed, or GatewayError to refuse.

        This is where a request waits for its turn, or is signed: nothing changes it afterwards.
        """

    def release(self) -> None:  # noqa: B027 - most leases hold nothing
        """Called when the reply has ended, has failed or was abandoned."""

    def has_hung(self) -> bool:
        """Whether the backend was ended because it hung, so that the next lease is on a new process."""
        return False

    async def explain_loss(self) -> str | None:
        """Why the connection broke, if the backend's owner knows: an engine's exit code and last words."""
        return None


class PoolLease(Lease):
    """Sends the request as it is, over our own connections."""

    def __init__(self, pool: ConnectionPool) -> None:
        self.pool = pool

    def send(self, request: OutgoingRequest, exchange: Exchange, trace: Trace) -> Awaitable[BackendReply]:
        return self.pool.send(request)


class Backend(ABC):
    name: str
    is_private = False  # a prompt sent here stays on the operator's own machines
    is_local = False  # an engine that we run, here or on a node; the default timeouts do not apply to it
    longest_silence = 0.0  # seconds after which it is given up on, where no idle timeout applies; 0 is off

    @abstractmethod
    def contract(self, call: Call) -> Contract:
        """Must not start anything. Raises GatewayError if this backend cannot serve the call."""

    @abstractmethod
    async def lease(self, call: Call) -> Lease:
        """Wait until the backend can take the call. Cancelling gives up the place. Raises GatewayError."""

    @property
    def place(self) -> bytes:
        """Tells this backend from its model's others, whatever their order in the document."""
        return self.name.encode()

    @property
    def state(self) -> LoadState:
        return "loaded"

    async def revision(self) -> str:
        """Changes when the model behind it does, in a way that the document does not show."""
        return ""

    def expected_wait(self) -> float:
        """Seconds that a lease asked for now would take, queue and load included."""
        return 0.0

    def warm(self) -> None:  # noqa: B027 - most backends are always warm
        """Start loading in the background."""


class Endpoint(Backend):
    """A backend at a fixed address."""

    def __init__(self, spec: BackendSpec, pool: ConnectionPool, *, is_private: bool) -> None:
        self.name = spec.name
        self.is_private = is_private
        self.pool = pool
        model = "" if "*" in spec.model else spec.model
        listed = catalog.providers().get(spec.provider)  # an external classifier's is not
        takes_options = listed is not None and listed.takes_stream_options
        forwards = header_filter(spec.forwarded_headers, is_private=is_private)
        self._contract = Contract(
            model, spec.paths, spec.headers, (), spec.secret, takes_options, forwards, spec.traits
        )
        self._lease = PoolLease(pool)
        self._provider, self._auth = spec.provider, spec.auth

    @property
    def place(self) -> bytes:
        return self.pool.host_header

    def contract(self, call: Call) -> Contract:
        keys = call.caller.upstream_keys
        if keys is None or self._provider not in keys:
            return self._contract
        if (key := keys[self._provider]) is None:
            message = (
                f"This needs your own {self._provider} key, in the header that global.services.authz names."
            )
            raise GatewayError(401, "upstream_key_required", message)
        name, prefix = map(str.encode, self._auth)
        headers = {each: value for each, value in self._contract.headers.items() if each != name}
        own = {name: (b"%b %b" % (prefix, key.encode())).lstrip()} if key else {}
        return replace(self._contract, headers=headers | own, secret=key)

    async def lease(self, call: Call) -> Lease:
        return self._lease

    async def probe(self, request: OutgoingRequest) -> BackendReply:
        """Send a request of the gateway's own, such as a health check. Raises as `Lease.send` does."""
        return await self.pool.send(request)
