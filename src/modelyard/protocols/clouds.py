"""How a request differs when Bedrock or Vertex AI serves the model."""

from urllib.parse import quote

from modelyard.protocols.body import Body
from modelyard.protocols.exchange import Exchange

# In a path, stands for the model and the method, which Vertex AI reads there and not in the body.
VERTEX_MODEL = "{model:method}"

_VERTEX_VERSIONS = {"2023-06-01": "vertex-2023-10-16"}
# The clouds refuse a request that names a beta which only Anthropic's own API has.
_ANTHROPICS_OWN_BETAS = (
    *("advisor-tool-", "code-execution-", "fast-mode-", "files-api-", "mcp-client-", "mcp-servers-"),
    *("oauth-", "prompt-caching-", "skills-", "web-fetch-"),
)
_RENAMED_BETAS = {"advanced-tool-use-2025-11-20": "tool-search-tool-2025-10-19"}


def fit_betas(exchange: Exchange) -> None:
    listed = exchange.headers.pop(b"anthropic-beta", b"").decode("latin-1")
    betas = [_RENAMED_BETAS.get(each, each) for each in listed.replace(",", " ").split()]
    exchange.target.dropped += [each for each in betas if each.startswith(_ANTHROPICS_OWN_BETAS)]
    if kept := dict.fromkeys(each for each in betas if not each.startswith(_ANTHROPICS_OWN_BETAS)):
        exchange.headers[b"anthropic-beta"] = ",".join(kept).encode("latin-1")


def name_publisher(publisher: str, exchange: Exchange) -> None:
    """Vertex AI's OpenAI-compatible API wants `google/gemini-...`."""
    body = exchange.body
    if body is not None and isinstance(model := body.get("model"), str) and "/" not in model:
        body["model"] = publisher + model


def for_claude_on_vertex(path: str, version: bytes, payload: bytes) -> tuple[str, bytes]:
    """The path and body for a Messages request. `version` is its `anthropic-version` header."""
    body, named = Body.parse(payload), version.decode("latin-1")
    body["anthropic_version"] = _VERTEX_VERSIONS.get(named, named)
    if VERTEX_MODEL in path:
        method = "streamRawPredict" if body.get("stream") is True else "rawPredict"
        path = path.replace(VERTEX_MODEL, f"{quote(body.get('model'), safe='@')}:{method}")
        body.remove("model")
    return path, body.encode()
