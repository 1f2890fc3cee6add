"""Ollama's routes that are not served, and what to do instead."""

_REMEDIES = {
    "/api/blobs/": "Weights cannot be uploaded. Run `modelyard add FILE`, then write its ID after FROM.",
    "/api/push": "To share a model, run `modelyard export`.",
}


def remedy_for(path: str) -> str:
    return next((remedy for start, remedy in _REMEDIES.items() if path.startswith(start)), "")
