"""What the price table does not say of providers: who bills at all, and their rules for every model."""

import ipaddress

from modelyard.config.origin import Origin
from modelyard.config.prices.rates import CACHE_READ, CACHE_WRITE, HOUR_WRITE, PROMPT, Prices

# Providers that are an engine which the operator runs.
ENGINES = frozenset(
    {
        *("amd-atom", "docker-model-runner", "koboldcpp", "lemonade", "llama-cpp", "lm-studio", "local"),
        *("nvidia-riva", "ollama", "sglang", "triton", "vllm", "xinference"),
    }
)
# The table's name for a provider, where it differs from ours.
TABLE_NAMES = {
    "azure-openai": "azure",
    "microsoft-foundry": "azure",
    "bedrock": "aws",
    "cloudflare-workers-ai": "cloudflare",
    "gemini": "google",
    "vertex-ai": "google",
    "moonshot": "moonshotai",
    "xai": "x-ai",
}

_OPENAI_TOOLS = {"per_web_search": 0.01, "per_file_search": 0.0025, "per_code_execution": 0.03}
# In US dollars, for a model whose own entry has none.
TOOL_PRICES: dict[str | None, Prices] = {
    "openai": _OPENAI_TOOLS,
    "azure": _OPENAI_TOOLS,
    "anthropic": {"per_web_search": 0.01},
    "x-ai": {"per_web_search": 0.005, "per_file_search": 0.0025, "per_code_execution": 0.005},
}
# Anthropic prices the cache of every model in these proportions.
CLAUDE_CACHE: Prices = {PROMPT: 1.0, CACHE_READ: 0.1, CACHE_WRITE: 1.25, HOUR_WRITE: 2.0}

_TIER_FACTORS = {"flex": 0.5, "priority": 2.0}
_SELLERS_WITH_TIERS = (None, "openai", "azure", "google")
_PRIVATE_SUFFIXES = (".local", ".localhost", ".internal", ".lan", ".home.arpa", ".svc", ".ts.net")


def tier_factor(seller: str | None, service_tier: str) -> float:
    """How a service tier scales the price of tokens, for a model whose own entry does not say."""
    return _TIER_FACTORS.get(service_tier, 1.0) if seller in _SELLERS_WITH_TIERS else 1.0


def is_on_own_network(origin: Origin) -> bool:
    if origin.is_unix_socket:
        return True
    try:
        return not ipaddress.ip_address(origin.host).is_global
    except ValueError:
        return "." not in origin.host or origin.host.endswith(_PRIVATE_SUFFIXES)
