import json

import pytest

from tests.support.gateway import document, events_of, provider_model
from tests.support.stand_ins import write_kcpps

PREFIX, SUFFIX = "def add(a, b):\n    ", "\n\nprint(add(1, 2))"
ASKED = {"prompt": PREFIX, "suffix": SUFFIX, "max_tokens": 4, "temperature": 0}
CLIENTS = {
    "/infill": {"input_prefix": PREFIX, "input_suffix": SUFFIX, "n_predict": 4, "temperature": 0},
    "/v1/completions": ASKED,
    "/v1/fim/completions": ASKED,
    "/api/generate": {"prompt": PREFIX, "suffix": SUFFIX, "options": {"num_predict": 4, "temperature": 0}},
}


def text_in(path, piece):
    if path in ("/infill", "/api/generate"):
        return piece["content" if path == "/infill" else "response"]
    choice = piece["choices"][0] if piece != "[DONE]" and piece["choices"] else {}
    if path == "/v1/completions":
        return choice.get("text", "")
    return (choice.get("message") or choice.get("delta") or {}).get("content") or ""


async def fill(gateway, path, model, stream=False):
    reply = await gateway.http.post(path, json={**CLIENTS[path], "model": model, "stream": stream})
    assert reply.status_code == 200, reply.text
    is_sse = stream and path != "/api/generate"
    pieces = events_of(reply) if is_sse else map(json.loads, reply.text.splitlines())
    return "".join(text_in(path, piece) for piece in pieces)


def at(provider, backend, name="m"):
    return document({"name": name, "backend_refs": [{"provider": provider, "endpoint": backend.endpoint}]})


async def test_every_dialect_gets_the_same_middle_from_llama_server(serve, tmp_path, llama_server, chat_gguf):
    # This model has no markers of its own, so three of its spare tokens are named as such.
    markers = [
        f"tokenizer.ggml.fim_{part}_token_id=int:{n}" for n, part in enumerate(("pre", "suf", "mid"), 8)
    ]
    small = {"model_param": str(chat_gguf), "contextsize": 512, "threads": 1}
    write_kcpps(tmp_path / "kcpps", "coder", **small, overridekv=",".join(markers))
    write_kcpps(tmp_path / "kcpps", "plain", **small)
    gateway = await serve({"backend": {"mode": "llama_sdcpp"}, "llama": {"binary_path": str(llama_server)}})
    direct = (await gateway.http.post("/infill", json={**CLIENTS["/infill"], "model": "coder"})).json()
    assert direct["content"] and PREFIX in direct["prompt"] and SUFFIX in direct["prompt"]
    for path in CLIENTS:
        for stream in (False, True):
            assert await fill(gateway, path, "coder", stream) == direct["content"], (path, stream)
    for path, body in CLIENTS.items():
        refusal = await gateway.http.post(path, json={**body, "model": "plain"})
        assert (refusal.status_code, "not supported by this model" in refusal.text) == (400, True)


@pytest.mark.parametrize("path", CLIENTS)
@pytest.mark.parametrize(
    ("provider", "route"),
    [("mistral", "/v1/fim/completions"), ("deepseek", "/beta/completions"), ("ollama", "/v1/completions")],
)
async def test_a_provider_that_takes_a_suffix_is_sent_it(serve, backend, path, provider, route):
    await fill(await serve(at(provider, backend)), path, "m")
    sent = backend.requests[0]
    assert (sent.path, sent.json["prompt"], sent.json["suffix"]) == (route, PREFIX, SUFFIX)


@pytest.mark.parametrize("path", CLIENTS)
async def test_other_engines_get_the_markers_of_the_models_family(serve, backend, path):
    await fill(await serve(document(provider_model("Qwen2.5-Coder-7B", backend))), path, "Qwen2.5-Coder-7B")
    sent = backend.requests[0].json
    assert sent["prompt"] == f"<|fim_prefix|>{PREFIX}<|fim_suffix|>{SUFFIX}<|fim_middle|>"
    assert "suffix" not in sent


@pytest.mark.parametrize("path", CLIENTS)
async def test_a_suffix_is_never_dropped_in_silence(machine, path):
    machine.add("a")
    gateway = await machine.serve("kobold")
    reply = await gateway.http.post(path, json={**CLIENTS[path], "model": "a"})
    assert (reply.status_code, "middle" in reply.text, machine.starts) == (400, True, [])
