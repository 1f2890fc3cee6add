"""Which provider a LiteLLM model name stands for, and what LiteLLM assumes when a deployment says no more."""

import re
from typing import NamedTuple

from modelyard.config import catalog


class KnownProvider(NamedTuple):
    provider: str  # in the catalog
    key_variable: str | None = None
    address_variable: str | None = None  # for a provider with no address of its own
    address: str = ""  # if that variable is not set either


_OPENAI = KnownProvider("openai", "OPENAI_API_KEY")
_OLLAMA = KnownProvider("ollama", None, "OLLAMA_API_BASE", "http://localhost:11434")
_VERTEX = KnownProvider("vertex-ai")
_COHERE = KnownProvider("cohere", "COHERE_API_KEY")

# Any other prefix that is a provider's name in the catalog is that provider, with the key in PREFIX_API_KEY.
_BY_PREFIX = {
    "azure": KnownProvider("azure-openai", "AZURE_API_KEY", "AZURE_API_BASE"),
    "azure_ai": KnownProvider("microsoft-foundry", "AZURE_AI_API_KEY", "AZURE_AI_API_BASE"),
    "bedrock": KnownProvider("bedrock"),
    "bedrock_converse": KnownProvider("bedrock"),
    "cloudflare": KnownProvider("cloudflare-workers-ai", "CLOUDFLARE_API_KEY"),
    "codestral": KnownProvider("mistral", "CODESTRAL_API_KEY", None, "https://codestral.mistral.ai/v1"),
    "cohere_chat": _COHERE,
    "custom_openai": _OPENAI,
    "featherless_ai": KnownProvider("featherless", "FEATHERLESS_AI_API_KEY"),
    "fireworks_ai": KnownProvider("fireworks", "FIREWORKS_AI_API_KEY"),
    "friendliai": KnownProvider("friendli", "FRIENDLI_TOKEN"),
    "github": KnownProvider(
        "openai-compatible", "GITHUB_API_KEY", None, "https://models.github.ai/inference"
    ),
    "hosted_vllm": KnownProvider("vllm", None, "HOSTED_VLLM_API_BASE"),
    "huggingface": KnownProvider("hugging-face", "HF_TOKEN"),
    "infinity": KnownProvider("openai-compatible", None, "INFINITY_API_BASE"),
    "jina_ai": KnownProvider("openai-compatible", "JINA_AI_API_KEY", None, "https://api.jina.ai/v1"),
    "litellm_proxy": KnownProvider("openai-compatible", "LITELLM_PROXY_API_KEY", "LITELLM_PROXY_API_BASE"),
    "llamafile": KnownProvider("llama-cpp", None, "LLAMAFILE_API_BASE", "http://127.0.0.1:8080/v1"),
    "lm_studio": KnownProvider("lm-studio", None, "LM_STUDIO_API_BASE", "http://localhost:1234/v1"),
    "ollama": _OLLAMA,
    "ollama_chat": _OLLAMA,
    "openai_like": KnownProvider("openai-compatible", None, "OPENAI_LIKE_API_BASE"),
    "perplexity": KnownProvider("perplexity", "PERPLEXITYAI_API_KEY"),
    "together_ai": KnownProvider("together", "TOGETHERAI_API_KEY"),
    "vertex_ai": _VERTEX,
    "vertex_ai_beta": _VERTEX,
    "vllm": KnownProvider("vllm", None, "HOSTED_VLLM_API_BASE"),
    "volcengine": KnownProvider("volcengine-ark", "VOLCENGINE_API_KEY"),
    "voyage": KnownProvider("openai-compatible", "VOYAGE_API_KEY", None, "https://api.voyageai.com/v1"),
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


def known_provider(prefix: str) -> KnownProvider | None:
    if prefix in _BY_PREFIX:
        return _BY_PREFIX[prefix]
    name, variables = prefix.replace("_", "-"), prefix.upper()
    if provider := catalog.providers().get(name):
        return KnownProvider(
            name, f"{variables}_API_KEY", None if provider.base_url else f"{variables}_API_BASE"
        )
    return None
