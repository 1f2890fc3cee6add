"""Which provider a LiteLLM model name stands for, and what LiteLLM assumes when a deployment says no more."""

import re
from typing import NamedTuple

from modelyard.config import catalog


class Upstream(NamedTuple):
    provider: str  # in the catalog
    key_variable: str | None = None
    address_variable: str | None = None  # for a provider with no address of its own
    address: str = ""  # if that variable is not set either


_OPENAI = Upstream("openai", "OPENAI_API_KEY")
_OLLAMA = Upstream("ollama", None, "OLLAMA_API_BASE", "http://localhost:11434")
_VERTEX = Upstream("vertex-ai")
_COHERE = Upstream("cohere", "COHERE_API_KEY")

# Any other prefix that is a provider's name in the catalog is that provider, with the key in PREFIX_API_KEY.
_BY_PREFIX = {
    "azure": Upstream("azure-openai", "AZURE_API_KEY", "AZURE_API_BASE"),
    "azure_ai": Upstream("microsoft-foundry", "AZURE_AI_API_KEY", "AZURE_AI_API_BASE"),
    "bedrock": Upstream("bedrock"),
    "bedrock_converse": Upstream("bedrock"),
    "cloudflare": Upstream("cloudflare-workers-ai", "CLOUDFLARE_API_KEY"),
    "codestral": Upstream("mistral", "CODESTRAL_API_KEY", None, "https://codestral.mistral.ai/v1"),
    "cohere_chat": _COHERE,
    "custom_openai": _OPENAI,
    "featherless_ai": Upstream("featherless", "FEATHERLESS_AI_API_KEY"),
    "fireworks_ai": Upstream("fireworks", "FIREWORKS_AI_API_KEY"),
    "friendliai": Upstream("friendli", "FRIENDLI_TOKEN"),
    "github": Upstream("openai-compatible", "GITHUB_API_KEY", None, "https://models.github.ai/inference"),
    "hosted_vllm": Upstream("vllm", None, "HOSTED_VLLM_API_BASE"),
    "huggingface": Upstream("hugging-face", "HF_TOKEN"),
    "infinity": Upstream("openai-compatible", None, "INFINITY_API_BASE"),
    "jina_ai": Upstream("openai-compatible", "JINA_AI_API_KEY", None, "https://api.jina.ai/v1"),
    "litellm_proxy": Upstream("openai-compatible", "LITELLM_PROXY_API_KEY", "LITELLM_PROXY_API_BASE"),
    "llamafile": Upstream("llama-cpp", None, "LLAMAFILE_API_BASE", "http://127.0.0.1:8080/v1"),
    "lm_studio": Upstream("lm-studio", None, "LM_STUDIO_API_BASE", "http://localhost:1234/v1"),
    "ollama": _OLLAMA,
    "ollama_chat": _OLLAMA,
    "openai_like": Upstream("openai-compatible", None, "OPENAI_LIKE_API_BASE"),
    "perplexity": Upstream("perplexity", "PERPLEXITYAI_API_KEY"),
    "together_ai": Upstream("together", "TOGETHERAI_API_KEY"),
    "vertex_ai": _VERTEX,
    "vertex_ai_beta": _VERTEX,
    "vllm": Upstream("vllm", None, "HOSTED_VLLM_API_BASE"),
    "volcengine": Upstream("volcengine-ark", "VOLCENGINE_API_KEY"),
    "voyage": Upstream("openai-compatible", "VOYAGE_API_KEY", None, "https://api.voyageai.com/v1"),
}
_UNPREFIXED = (
    (
        r"(ft:)?(gpt-|chatgpt-|o\d|text-embedding-(3|ada)|dall-e|whisper-|tts-|codex-|davinci-|babbage-)",
        "openai",
    ),
    (r"claude-", "anthropic"),
    (r"gemini-|text-embedding-00", "vertex_ai"),
    (r"command|embed-", "cohere"),
    (r"(\w+\.)?(anthropic|amazon|meta|mistral|cohere)\.", "bedrock"),
)


def split_model(model: str, stated_prefix: str | None) -> tuple[str, str]:
    """LiteLLM's name for the provider (empty if it cannot be told), and the provider's for the model."""
    if stated_prefix:
        return stated_prefix, model.removeprefix(f"{stated_prefix}/")
    prefix, slash, rest = model.partition("/")
    if slash:
        return prefix, rest
    return next((prefix for pattern, prefix in _UNPREFIXED if re.match(pattern, model)), ""), model


def upstream_of(prefix: str) -> Upstream | None:
    if prefix in _BY_PREFIX:
        return _BY_PREFIX[prefix]
    name, variables = prefix.replace("_", "-"), prefix.upper()
    if provider := catalog.providers().get(name):
        return Upstream(name, f"{variables}_API_KEY", None if provider.base_url else f"{variables}_API_BASE")
    return None
