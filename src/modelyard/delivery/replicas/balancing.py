"""Ways to choose among replicas. Each takes those that may be chosen, two or more."""

import hashlib
import math
from collections.abc import Callable, Sequence
from zlib import crc32

from modelyard.delivery.replicas.replica import Replica
from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.neutral.request import Text

Balancer = Callable[[Sequence[Replica], Call], Replica]

# A conversation leaves its replica once that has this many times the others' load, plus a few requests.
_AFFINITY_LOAD_FACTOR = 1.5
_AFFINITY_SLACK = 4


def round_robin(replicas: Sequence[Replica], call: Call) -> Replica:
    """Smooth weighted rotation: weights 2 and 1 give a, b, a rather than a, a, b."""
    chosen, total = replicas[0], 0
    for replica in replicas:
        replica.credit += replica.weight
        total += replica.weight
        if replica.credit > chosen.credit:
            chosen = replica
    chosen.credit -= total
    return chosen


def least_request(replicas: Sequence[Replica], call: Call) -> Replica:
    least = min(replica.in_flight / replica.weight for replica in replicas)
    return round_robin([replica for replica in replicas if replica.in_flight / replica.weight == least], call)


def prefix_affinity(replicas: Sequence[Replica], call: Call) -> Replica:
    """Rendezvous hashing, so that a replica's coming or going moves only its own conversations."""
    conversation = _conversation_key(call)
    if not conversation:
        return least_request(replicas, call)

    def score(replica: Replica) -> float:
        digest = hashlib.blake2b(conversation + replica.backend.place, digest_size=8).digest()
        return replica.weight / -math.log((int.from_bytes(digest) + 1) / (2**64 + 4096))

    home, *others = sorted(replicas, key=score, reverse=True)
    usual = sum(replica.in_flight for replica in others) / sum(replica.weight for replica in others)
    if home.in_flight / home.weight <= usual * _AFFINITY_LOAD_FACTOR + _AFFINITY_SLACK:
        return home
    return least_request(others, call)


def soonest(replicas: Sequence[Replica], call: Call) -> Replica:
    """For backends that load on demand: one that has the model loaded, then the one with the least wait."""
    return min(
        replicas,
        key=lambda replica: (
            ("loaded", "loading", "unloaded").index(replica.backend.state),
            replica.backend.expected_wait(),
            replica.in_flight,
        ),
    )


def _conversation_key(call: Call) -> bytes:
    """What stays the same as a conversation grows: everything up to the end of its first user turn."""
    try:
        messages = call.request.messages
    except GatewayError:
        return b""  # a backend may understand what we cannot read
    checksum = 0
    for message in messages:
        for part in message.parts:
            if type(part) is Text:
                checksum = crc32(part.text.encode(), checksum)
        if message.role == "user":
            return checksum.to_bytes(4)
    return b""


BALANCERS: dict[str, Balancer] = {
    "round_robin": round_robin,
    "least_request": least_request,
    "prefix_affinity": prefix_affinity,
}
