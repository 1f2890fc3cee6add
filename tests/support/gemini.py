"""Gemini's clients: Google's SDK, and plain HTTP."""

from google import genai

HELLO = {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]}
# Whole, as events, and as an array.
OPERATIONS = ["generateContent", "streamGenerateContent?alt=sse", "streamGenerateContent"]


def sdk(gateway, key="unused"):
    """An async context manager, whose `models` and `chats` call the gateway."""
    options = {"base_url": gateway.url, "async_client_args": {"trust_env": False}}
    return genai.Client(api_key=key, vertexai=False, http_options=options).aio


def post(http, model, operation="generateContent", headers=None, **members):
    return http.post(f"/v1beta/models/{model}:{operation}", json=HELLO | members, headers=headers)
