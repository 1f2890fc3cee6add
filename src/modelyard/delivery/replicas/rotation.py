"""Which of a model's replicas may be sent a request: ejection, panic and untried ones first."""

import logging
from collections.abc import Collection, Sequence

from modelyard.config.schema.models.reliability import Reliability
from modelyard.delivery.replicas.balancing import BALANCERS, Balancer, prefix_affinity
from modelyard.delivery.replicas.replica import Replica
from modelyard.protocols.call import Call

log = logging.getLogger(__name__)

_LONGEST_EJECTION = 300.0
_SECONDS_TO_FORGIVE_ONE = 10.0


class Rotation:
    def __init__(
        self,
        model: str,
        replicas: Sequence[Replica],
        reliability: Reliability,
        balancer: Balancer | None = None,
    ) -> None:
        self.replicas = tuple(replicas)
        self._model = model
        self._reliability = reliability
        self._balancer = balancer or BALANCERS[reliability.lb_policy]
        self.reads_requests = self._balancer is prefix_affinity and len(self.replicas) > 1

    def pick(self, allowed: Sequence[Replica], tried: Collection[Replica], call: Call, now: float) -> Replica:
        if len(allowed) == 1:
            return allowed[0]
        choice: Sequence[Replica] = [replica for replica in allowed if replica.is_healthy(now)]
        if 2 * len(choice) < len(allowed):
            choice = allowed  # panic: the few healthy ones would be overloaded
        if tried:
            choice = [replica for replica in choice if replica not in tried] or choice
        return choice[0] if len(choice) == 1 else self._balancer(choice, call)

    def note_failure(self, replica: Replica, now: float) -> None:
        settings = self._reliability
        replica.failures_served = min(replica.failures_served, replica.failures_in_a_row)  # 0 after a success
        replica.failures_in_a_row += 1
        if now < replica.ejected_until:
            replica.failures_served = replica.failures_in_a_row
            return
        if not settings.consecutive_5xx or len(self.replicas) < 2:
            return
        ejected = sum(now < each.ejected_until for each in self.replicas)
        has_room = (ejected + 1) * 100 <= settings.max_ejection_percent * len(self.replicas)
        if replica.failures_in_a_row - replica.failures_served < settings.consecutive_5xx or not has_room:
            return
        if replica.ejections:
            forgiven = int((now - replica.ejected_until) / _SECONDS_TO_FORGIVE_ONE)
            replica.ejections = max(0, replica.ejections - forgiven)
        replica.ejections += 1
        base = settings.base_ejection_time
        seconds = min(base * replica.ejections, max(_LONGEST_EJECTION, base))
        replica.ejected_until = now + seconds
        replica.failures_served = replica.failures_in_a_row
        log.warning('Ejected backend "%s" of "%s" for %gs.', replica.backend.name, self._model, seconds)
