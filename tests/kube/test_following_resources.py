"""`config_source: kubernetes`, under the gateway's own role."""

import asyncio
import sys

import pytest

from modelyard.kube.kinds import POOL, ROUTE
from tests.support.backend import fails
from tests.support.gateway import document, eventually, provider_model, running_gateway
from tests.support.kubernetes import read_objects
from tests.support.needs import samples

pytestmark = pytest.mark.xdist_group("kubernetes")


def pool(*models, name="pool", **fields):
    listed = [{"name": model} if isinstance(model, str) else model for model in models]
    return POOL.object(name, spec={"defaultModel": listed[0]["name"], "models": listed, **fields})


def route(*models, rules=None, **decision):
    refs = [{"model": model} for model in models]
    catch_all = {"name": "all", "signals": {"operator": "AND"}, "modelRefs": refs, **decision}
    return ROUTE.object("route", spec={"signals": rules or {}, "decisions": [catch_all]})


@pytest.fixture(autouse=True)
def as_the_gateway(namespace, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", namespace.kubeconfig("modelyard"))


@pytest.fixture
def file(backend):
    def of(*names, source="kubernetes"):
        models = [provider_model(name, backend) for name in names]
        listeners = [{"port": 0}]
        return document(*models, listeners=listeners, **{"global": {"router": {"config_source": source}}})

    return of


@pytest.fixture
async def gateway(namespace, serve, file):
    namespace.apply(pool("small", "large"))
    namespace.apply(route("small"))
    return await serve(file("small", "large"))


@pytest.fixture
def ask(gateway, backend):
    async def what_was_sent(text="Hello"):
        response = await gateway.chat("auto", messages=[{"role": "user", "content": text}])
        assert response.status_code == 200, response.text
        return backend.requests[-1].json

    return what_was_sent


async def test_changes_apply_live_and_are_reported(namespace, gateway, ask):
    assert (await ask())["model"] == "small"
    assert (await namespace.status(POOL, "pool", "Ready"))["modelCount"] == 2

    namespace.patch(POOL, "pool/status", {"status": {"conditions": [{"type": "Theirs", "reason": "Other"}]}})
    rules = {
        "keywords": [{"name": "loud", "operator": "OR", "keywords": ["URGENT"], "caseSensitive": True}],
        "contextRules": [{"name": "short", "minTokens": "0", "maxTokens": "1K"}],
    }
    both = [{"type": "keyword", "name": "loud"}, {"type": "context", "name": "short"}]
    namespace.apply(route("large", rules=rules, signals={"operator": "AND", "conditions": both}))
    status = await namespace.status(ROUTE, "route", "Ready")
    assert status["statistics"] == {"decisions": 1, "keywords": 1, "embeddings": 0, "domains": 0}
    assert (status["conditions"][0]["status"], status["warnings"]) == ("True", [])
    assert (await ask("URGENT"))["model"] == "large"
    assert (await ask("urgent"))["model"] == "small"
    # Once for the file, and once for each generation: a status is no change.
    assert gateway.service.gateway.snapshot.version == 3


async def test_a_pool_gives_prices_loras_and_reasoning(namespace, gateway, ask):
    prices = {"inputTokenPrice": 0.000003, "outputTokenPrice": 0.0000061}
    large = {"name": "large", "reasoningFamily": "qwen3", "pricing": prices, "loras": [{"name": "legal"}]}
    namespace.apply(pool("small", large))
    namespace.apply(route(modelRefs=[{"model": "large", "loraName": "legal", "useReasoning": True}]))
    await namespace.status(ROUTE, "route", "Ready")
    sent, pricing = await ask(), gateway.service.config.models["large"].pricing
    assert (sent["model"], sent["chat_template_kwargs"]) == ("legal", {"enable_thinking": True})
    assert (pricing.rates().prompt, pricing.rates().completion) == (3, 6.1)


async def test_a_pool_changes_only_what_it_gives(namespace, gateway, file):
    config = file("small", "large")
    config["providers"]["models"][1]["pricing"] = {
        "currency": "EUR",
        "prompt_per_1m": 1,
        "completion_per_1m": 2,
    }
    config["routing"] = {"modelCards": [{"name": "large", "loras": [{"name": "legal"}]}]}
    assert await gateway.reload(config)
    namespace.apply(pool("small", {"name": "large", "pricing": {"inputTokenPrice": 0.000003}}))
    namespace.apply(route(modelRefs=[{"model": "large", "loraName": "legal"}]))
    for kind, name in ((POOL, "pool"), (ROUTE, "route")):
        await namespace.status(kind, name, "Ready")
    pricing = gateway.service.config.models["large"].pricing
    assert (pricing.currency, pricing.rates().prompt, pricing.rates().completion) == ("EUR", 3, 2)

    dollars = {"currency": "USD", "inputTokenPrice": 0.000003}
    namespace.apply(pool("small", {"name": "large", "pricing": dollars}))
    status = await namespace.status(POOL, "pool", "ValidationFailed")
    assert "completion_per_1m" in status["conditions"][0]["message"]


def on_keyword(name):
    return {"operator": "AND", "conditions": [{"type": "keyword", "name": name}]}


def keywords(*words):
    return {"keywords": [{"name": word, "operator": "OR", "keywords": [word]} for word in words]}


async def test_a_route_never_lifts_the_files_guards(namespace, gateway, ask, file, backend):
    config, own = file("small", "large", "own"), [{"model": "own"}]
    config["providers"]["models"][2]["private"] = True
    refusal = [{"type": "fast_response", "configuration": {"message": "No."}}]
    decisions = [
        {"name": "hr", "private_only": True, "rules": on_keyword("salary"), "modelRefs": own},
        {"name": "block", "rules": on_keyword("bomb"), "plugins": refusal, "tier": 2},
        {"name": "plain", "rules": on_keyword("poem"), "modelRefs": own},
    ]
    config["routing"] = {"signals": keywords("salary", "bomb", "poem"), "decisions": decisions}
    assert await gateway.reload(config)
    for takes in ({}, {"signals": on_keyword("my"), "priority": 999}):
        namespace.apply(route("large", rules=keywords("my"), **takes))
        assert len((await namespace.status(ROUTE, "route", "Ready"))["warnings"]) == 2
        assert [(await ask(text))["model"] for text in ("my salary", "my poem")] == ["own", "large"]
        for model, text, reply in (("large", "my salary", "private_only"), ("auto", "my bomb", "No.")):
            assert reply in (await gateway.chat(model, messages=[{"role": "user", "content": text}])).text

    narrower = {"keywords": [{"name": "salary", "operator": "OR", "keywords": ["wages"]}]}
    for lifting in (
        route("large", rules=narrower),
        route("large", name="hr", rules=keywords("my")),
        route("own", name="hr", privateOnly=True, signals=on_keyword("my"), rules=keywords("my")),
        route("large", name="block", rules=keywords("my")),
    ):
        namespace.apply(lifting)
        await namespace.status(ROUTE, "route", "ValidationFailed")
    namespace.apply(
        route("own", name="hr", privateOnly=True, signals=on_keyword("salary"), rules=keywords("salary"))
    )
    await namespace.status(ROUTE, "route", "Ready")

    config["routing"] = {"decisions": [{"name": "everything", "private_only": True, "modelRefs": own}]}
    assert await gateway.reload(config)
    namespace.apply(route("large", rules=keywords("my")))
    await namespace.status(ROUTE, "route", "ValidationFailed")
    assert (await ask())["model"] == "own"


async def test_ready_does_not_stand_while_a_replica_refuses(namespace, gateway, file, cleanup, tmp_path):
    namespace.apply(pool("small", "new"))
    await namespace.status(POOL, "pool", "ValidationFailed")
    await cleanup.enter_async_context(running_gateway(tmp_path / "other.yaml", file("small", "new")))
    ready = {"status": {"conditions": [{"type": "Ready", "status": "True", "reason": "Ready"}]}}
    namespace.patch(POOL, "pool/status", ready)  # as the other replica does, at a time that is known here
    await namespace.status(POOL, "pool", "ValidationFailed")
    assert await gateway.reload(file("small", "large", "new"))
    await namespace.status(POOL, "pool", "Ready")


async def test_a_decisions_retries_and_fallback_take_effect(namespace, ask, backend):
    reliability = {"retry_count": 1, "retry_on": "5xx"}
    namespace.apply(route("small", "large", reliability=reliability, fallback={"enabled": True}))
    await namespace.status(ROUTE, "route", "Ready")
    backend.script(fails(503), fails(503))
    await ask()
    assert [request.json["model"] for request in backend.requests] == ["small", "small", "large"]


async def test_the_old_config_serves_on_through_bad_resources(namespace, gateway, ask, file):
    namespace.apply(route("larg"))
    status = await namespace.status(ROUTE, "route", "ValidationFailed")
    assert status["conditions"][0]["message"] == (
        'routing.decisions[0].modelRefs[0].model: there is no model "larg". Did you mean "large"?'
    )
    assert await gateway.reload(file("small", "large", "spare"))
    assert (await ask())["model"] == "small"

    namespace.apply(pool("large", name="second"))
    namespace.apply(route("large"))
    for kind, name in ((POOL, "pool"), (POOL, "second"), (ROUTE, "route")):
        await namespace.status(kind, name, "Conflict")
    namespace.delete(POOL, "second")
    await namespace.status(ROUTE, "route", "Ready")
    assert (await ask())["model"] == "large"

    namespace.delete(ROUTE, "route")
    await namespace.status(POOL, "pool", "Incomplete")
    assert not await gateway.reload(file("small", "large", source="file"))
    assert (await ask())["model"] == "large"


async def test_refused_resources_are_taken_once_the_file_has_their_backend(namespace, gateway, ask, file):
    namespace.apply(pool("small", "new"))
    namespace.apply(route("new"))
    status = await namespace.status(ROUTE, "route", "ValidationFailed")
    assert "no backend" in status["conditions"][0]["message"]
    assert await gateway.reload(file("small", "large", "new"))
    await namespace.status(ROUTE, "route", "Ready")
    assert (await ask())["model"] == "new"


async def test_misspelt_fields_are_reported_and_never_dropped(namespace, gateway):
    namespace.apply(pool("small", "large", defaultModle="large"))
    (warning,) = (await namespace.status(POOL, "pool", "Ready"))["warnings"]
    assert warning.startswith("spec.defaultModle: unknown field")
    for slip in (
        {"signals": {"operator": "AND", "conditons": []}},
        {"privatOnly": True},
        {"privateOnly": True, "private_only": False},
    ):
        namespace.apply(route("large", **slip))
        await namespace.status(ROUTE, "route", "ValidationFailed")


async def test_text_stays_text(namespace, ask, monkeypatch, tmp_path):
    monkeypatch.setenv("PRIVATE", "leaked")
    prompt = "${PRIVATE} $$ \x85\N{LINE SEPARATOR}" + "é" * 100_000
    plugin = {"type": "system_prompt", "configuration": {"system_prompt": prompt}}
    namespace.patch(ROUTE, "route", route("small", plugins=[plugin]))
    await namespace.status(ROUTE, "route", "Ready")
    assert (await ask())["messages"][0]["content"] == prompt

    (tmp_path / "private.txt").write_text("leaked")
    plugin = {"type": "tool_selection", "configuration": {"tools_db_path": "private.txt"}}
    namespace.apply(route("small", plugins=[plugin]))
    assert "leaked" not in str(await namespace.status(ROUTE, "route", "UpdateFailed"))


async def test_nothing_is_served_before_the_resources_are_in_force(namespace, serve, file):
    namespace.apply(pool("small"))
    starting = asyncio.ensure_future(serve(file("small")))
    await namespace.status(POOL, "pool", "Incomplete")
    assert not starting.done()
    namespace.apply(route("small"))
    assert (await (await starting).chat("auto")).status_code == 200


async def test_a_pod_uses_its_mounted_account_and_its_renewed_token(
    namespace, api_server, serve, file, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("modelyard.kube.credentials.ACCOUNT_FOLDER", tmp_path)
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setitem(sys.modules, "kr8s.asyncio", None)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", api_server.url.rpartition(":")[2])
    mounted = {"namespace": namespace.name, "ca.crt": api_server.authority_file.read_text(), "token": "old"}
    for name, text in mounted.items():
        (tmp_path / name).write_text(text)
    namespace.apply(pool("small"))
    namespace.apply(route("small"))
    starting = asyncio.ensure_future(serve(file("small")))
    await eventually(lambda: "Unauthorized" in caplog.text)
    (tmp_path / "token").write_text(namespace.token("modelyard"))
    assert (await (await starting).chat("auto")).status_code == 200


async def test_a_restart_of_the_api_server_is_survived(namespace, api_server, ask, caplog):
    api_server.kill()
    try:
        await eventually(lambda: "Cannot watch" in caplog.text)
        assert (await ask())["model"] == "small"
    finally:
        api_server.start()  # the gateway waits meanwhile, so it misses the next change
    namespace.apply(route("large"))
    await namespace.status(ROUTE, "route", "Ready")
    assert (await ask())["model"] == "large"
    namespace.apply(route("small"))
    await namespace.status(ROUTE, "route", "Ready")


async def test_the_sample_pool_and_route_serve_a_request(namespace, serve, backend):
    (base,) = read_objects(samples("v0.3/crd-base.yaml").read_text())
    base["providers"]["models"] = [provider_model(f"qwen-2.5-{size}", backend) for size in ("32b", "72b")]
    for each in read_objects(samples("v0.3/crd-pool-and-route.yaml").read_text()):
        namespace.apply(each)
    gateway = await serve(base)
    await namespace.status(ROUTE, "ked-plugin-route", "Ready")
    question = "This document needs legal review and compliance check. Is the contract enforceable in court?"
    response = await gateway.chat("auto", messages=[{"role": "user", "content": question}])
    (sent,) = backend.requests
    assert (response.status_code, sent.json["model"]) == (200, "qwen-2.5-72b")
    assert sent.headers["x-compliance-level"] == "high"
    assert sent.json["chat_template_kwargs"] == {"enable_thinking": True}
