"""One of a model's backends, with its load and health. It outlives a reload that leaves it unchanged."""

from dataclasses import dataclass

from modelyard.config.resolve.reasoning import ReasoningControls
from modelyard.delivery.backend import Backend


@dataclass(slots=True, eq=False)
class Replica:
    backend: Backend
    weight: int = 1
    reasoning: ReasoningControls | None = None
    in_flight: int = 0
    passes_checks: bool = True
    check_fault: str = ""  # why it last failed a check
    failures_in_a_row: int = 0
    last_failure: str = ""  # it quotes no prompt
    key_refusal: int = 0  # 401 or 403, if that was its last answer; it ejects nothing
    failures_served: int = 0  # those of `failures_in_a_row` that an ejection has answered
    ejected_until: float = float("-inf")
    ejections: int = 0  # in a row; each makes the next one longer
    credit: int = 0  # its current weight in the smooth weighted round robin

    def is_healthy(self, now: float) -> bool:
        return self.passes_checks and now >= self.ejected_until
