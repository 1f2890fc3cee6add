"""The implementation of each selector that the schema lists."""

from modelyard.config.schema.routing.algorithms import SELECTORS
from modelyard.routing.selection.learned import Learned
from modelyard.routing.selection.measured import Automix, LatencyAware
from modelyard.routing.selection.multi_factor import MultiFactorSelector
from modelyard.routing.selection.prompt import PromptSelector
from modelyard.routing.selection.selector import Selector
from modelyard.routing.selection.semantic import Hybrid, RouterDc
from modelyard.routing.selection.simple import Static, WarmFirst

SELECTOR_CLASSES: dict[str, type[Selector]] = {
    "static": Static,
    "warm_first": WarmFirst,
    "multi_factor": MultiFactorSelector,
    "latency_aware": LatencyAware,
    "router_dc": RouterDc,
    "automix": Automix,
    "hybrid": Hybrid,
    "prompt": PromptSelector,
    "learned": Learned,
}


def selector_class(algorithm: str) -> type[Selector]:
    """Raises KeyError for a selector with no implementation.

    Loopers, and the algorithms that loading warned of, take the models in the document's order.
    """
    return SELECTOR_CLASSES[algorithm] if algorithm in SELECTORS else Static
