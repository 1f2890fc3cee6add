"""`peers`, as provider models."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from modelyard.config.importing.llama_swap.filters import read_filters
from modelyard.config.importing.llama_swap.macros import Macros, escaped
from modelyard.config.importing.rendering import variable_in
from modelyard.config.importing.source import Settings

_PROVIDERS = {"https://openrouter.ai/api": "openrouter", "https://api.openai.com": "openai"}


def read_peers(peers: Settings, macros: Macros, taken: Collection[str]) -> dict[str, dict[str, Any]]:
    """Each is PEER/MODEL, and also MODEL alone where nothing else has that name."""
    models: dict[str, dict[str, Any]] = {}
    short_names: list[tuple[str, str]] = []
    for peer_name in peers:
        peer = peers.section(peer_name)
        if (proxy := macros.text(peer, "proxy")) is None:
            peer.error("proxy", "a peer needs its address", "Check its indentation.")
            continue
        address, key = escaped(proxy.rstrip("/")), escaped(macros.text(peer, "apiKey") or "")
        backend: dict[str, Any] = {"provider": _PROVIDERS.get(address, "openai-compatible")}
        if address not in _PROVIDERS:
            backend["base_url"] = f"{address.removesuffix('/v1')}/v1"
        backend |= {"api_key_env": name} if (name := variable_in(key)) else {"api_key": key or None}
        parameters, by_name = read_filters(peer, macros)
        if by_name:
            peer.lose("filters", "setParamsByID has no effect on a peer")
        peer.not_needed("timeouts")
        for model in dict.fromkeys(macros.texts(peer, "models")):
            short_names.append((model, name := f"{peer_name}/{model}"))
            models[name] = {
                "name": escaped(name),
                "provider_model_id": escaped(model),
                "backend_refs": [backend],
                "parameters": parameters,
            }
    counts = Counter(model for model, _ in short_names)
    for model, name in short_names:
        if counts[model] == 1 and model not in taken and model not in models:
            models[model] = {
                **models[name],
                "name": escaped(model),
                "provider_model_id": None,
                "unlisted": True,
            }
    return models
