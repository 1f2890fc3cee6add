"""A real gateway on a loopback port, inside the test's event loop."""

import asyncio
import contextlib
import json

import httpx

from modelyard.server.control.needs import CONTROL_PREFIX
from modelyard.server.options import ServeOptions
from modelyard.server.service import Service

HELLO = [{"role": "user", "content": "Hello"}]


def provider_model(name, *backends, **fields):
    """An entry for `providers.models` whose replicas are these scripted backends."""
    refs = [{"provider": "vllm", "endpoint": backend.endpoint} for backend in backends]
    return {"name": name, "backend_refs": refs, **fields}


def document(*models, **sections):
    return {"version": "v0.3", "providers": {"models": list(models)}, **sections}


def routed(models, fallback=None, cards=(), **decision):
    """A document whose one decision offers these models in order, with fallback on."""
    refs = [{"model": model["name"]} for model in models]
    catch_all = {"name": "all", "rules": {"operator": "AND", "conditions": []}, "modelRefs": refs, **decision}
    settings = {"router": {"fallback": {"enabled": True, **(fallback or {})}}}
    return document(*models, routing={"decisions": [catch_all], "modelCards": cards}, **{"global": settings})


class RunningGateway:
    def __init__(self, service, http):
        self.service = service
        self.http = http
        self.url = service.listeners[0].url()

    def chat(self, model, *, headers=None, **fields):
        return self.http.post(
            "/v1/chat/completions", json={"model": model, "messages": HELLO, **fields}, headers=headers
        )

    async def reload(self, config):
        write_config(self.service.options.config_file, config)
        return await self.service.reload()


def write_config(file, config):
    file.write_text(config if isinstance(config, str) else json.dumps(config, indent=1), encoding="utf-8")


def client_of(service):
    """While there are no keys, it uses the control API as the owner. `auth=None` makes it a stranger."""

    def as_owner(request):
        has_keys = service.gateway.keyring.keys.in_force or service.config.document.auth.admin_keys
        is_keyless = not (has_keys or service.listeners[0].door.guard.has_inference_keys)
        if is_keyless and request.url.path.startswith(CONTROL_PREFIX):
            request.headers.setdefault("api-key", service.control.owner_token)
        return request

    limits = httpx.Limits(max_connections=None)
    return httpx.AsyncClient(
        base_url=service.listeners[0].url(), auth=as_owner, timeout=120, limits=limits, verify=False
    )


@contextlib.asynccontextmanager
async def running_gateway(file, config, **options):
    write_config(file, config)
    service = Service(ServeOptions(file, **{"host": "127.0.0.1", "port": 0, **options}))
    async with service.running(), client_of(service) as http:
        yield RunningGateway(service, http)


def events_of(response):
    """The JSON events of a finished SSE response, and the string "[DONE]" where that stands."""
    payloads = [line[5:].strip() for line in response.text.split("\n") if line.startswith("data:")]
    return [payload if payload == "[DONE]" else json.loads(payload) for payload in payloads]


async def eventually(condition, timeout=20):
    async with asyncio.timeout(timeout):
        while not condition():
            await asyncio.sleep(0.01)
