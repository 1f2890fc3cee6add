"""Priced models, stored keys, and what the control API says of them."""

import asyncio

from modelyard.stores.access.keys import issue_key
from tests.support.gateway import HELLO, provider_model


def priced(name, backend, currency="USD"):
    """The scripted answer, of 5 tokens in and 2 out, costs 0.009."""
    pricing = {"currency": currency, "prompt_per_1m": 1000, "completion_per_1m": 2000}
    return provider_model(name, backend, pricing=pricing)


async def new_key(gateway, name, **terms):
    """The headers that show it."""
    keyring = gateway.service.gateway.keyring
    secret, _ = await issue_key(keyring.store, {"name": name, **terms})
    await keyring.refresh()
    return {"authorization": f"Bearer {secret}"}


async def look(gateway, path, headers=None, **query):
    response = await gateway.http.get(f"/router/v1/{path}", params=query, headers=headers)
    assert response.status_code == 200, response.text
    return response.json()


async def records(gateway, count, headers=None):
    """Oldest first, once there are this many."""
    async with asyncio.timeout(20):
        while len(found := (await look(gateway, "requests", headers))["data"]) < count:
            await asyncio.sleep(0.02)
    return found[::-1]


async def hang_up_at(words, gateway, model, headers=None):
    body = {"model": model, "messages": HELLO, "stream": True}
    async with gateway.http.stream("POST", "/v1/chat/completions", json=body, headers=headers) as response:
        async for line in response.aiter_lines():
            if words in line:
                break
