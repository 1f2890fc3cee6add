import openai
import pytest

from tests.support.gateway import HELLO, document, provider_model
from tests.support.routing import decision, keywords, leaf


async def test_a_first_document_with_one_custom_model_works_through_the_sdk(serve, backend):
    gateway = await serve(f"""
version: v0.3

providers:
  defaults:
    model: local-chat
  models:
    - name: local-chat
      provider_model_id: served-model
      backend_refs:
        - name: primary
          provider: vllm
          endpoint: {backend.endpoint}
          protocol: http

routing: {{}}
""")
    async with openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key="none") as client:
        reply = await client.chat.completions.create(model="local-chat", messages=HELLO)
        assert "local-chat" in [model.id async for model in client.models.list()]
    assert (reply.model, reply.choices[0].message.content) == ("local-chat", "Hello there")
    assert (backend.requests[0].path, backend.requests[0].json["model"]) == (
        "/v1/chat/completions",
        "served-model",
    )


async def test_one_model_is_shown_with_its_context_size_whatever_its_name_holds(serve, backend):
    card = {"name": "org/a b", "context_window_size": 8192}
    gateway = await serve(document(provider_model("org/a b", backend), routing={"modelCards": [card]}))
    for path in ("org/a%20b", "org%2Fa%20b"):
        shown = (await gateway.http.get(f"/v1/models/{path}")).json()
        assert shown["id"] == "org/a b"
        assert {
            shown["context_length"],
            shown["context_window"],
            shown["max_model_len"],
            shown["meta"]["n_ctx"],
        } == {8192}
    assert 'Did you mean \\"org/a b\\"' in (await gateway.http.get("/v1/models/org/ab")).text


HARD = decision("hard", leaf("keyword", "hard"), ["big"])


@pytest.mark.parametrize(
    ("decisions", "default", "window"),
    [
        ([decision("rest", None, ["small", "big"])], None, 200_000),
        ([HARD, decision("rest", None, ["small"])], "big", 8192),
        ([HARD], "small", 8192),
        ([HARD], None, 200_000),
        ([decision("long", leaf("context", "long"), ["big"])], "small", 200_000),
        ([decision("rest", None, ["small", "unknown"])], None, None),
    ],
)
async def test_a_routed_name_has_the_context_of_an_ordinary_request(
    serve, backend, decisions, default, window
):
    sizes = {"small": 8192, "big": 200_000}
    routing = {
        "modelCards": [{"name": name, "context_window_size": size} for name, size in sizes.items()],
        "signals": keywords("hard") | {"context": [{"name": "long", "min_tokens": "8K", "max_tokens": "1M"}]},
        "decisions": decisions,
    }
    config = document(*(provider_model(name, backend) for name in (*sizes, "unknown")), routing=routing)
    config["model_groups"] = {"group": {"models": ["small"], "fallbacks": ["big"]}}
    config["providers"]["defaults"] = {"model": default} if default else {}
    gateway = await serve(config)
    listed = {
        it["id"]: it.get("context_length") for it in (await gateway.http.get("/v1/models")).json()["data"]
    }
    assert (listed["auto"], listed["group"]) == (window, 200_000)


async def test_aliases_can_be_left_out_of_the_list_and_still_serve(serve, backend):
    hidden = {"global": {"router": {"include_config_models_in_list": False}}}
    gateway = await serve(document(provider_model("m", backend), **hidden))
    assert (await gateway.http.get("/v1/models")).json()["data"] == []
    assert (await gateway.chat("m")).status_code == 200


async def test_an_alias_may_be_a_pattern(serve, backend):
    gateway = await serve(
        document(
            provider_model("claude-*", backend, provider_model_id="stand-in"),
            provider_model("claude-exact", backend),
            provider_model("gpt-*", backend),
        )
    )
    asked = ["claude-sonnet-5", "claude-exact", "gpt-6"]
    assert [(await gateway.chat(name)).json()["model"] for name in asked] == asked
    assert [request.json["model"] for request in backend.requests] == ["stand-in", "claude-exact", "gpt-6"]
