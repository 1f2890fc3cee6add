from modelyard.config.load import load_config
from modelyard.server.control.routing.decisions import describe_recipes
from tests.support.backend import fails
from tests.support.gateway import document, provider_model, routed
from tests.support.local import Machine
from tests.support.needs import samples


async def test_backends_show_ejections_and_open_breakers(serve, backend, start_backend):
    down = await start_backend(fails(503))
    pool = provider_model(
        "pool", down, backend, reliability={"consecutive_5xx": 1, "retry_count": 1, "retry_on": "5xx"}
    )
    gateway = await serve(
        routed([provider_model("down", down), pool], {"circuit_breaker": {"consecutive_failures": 1}})
    )
    for _ in range(2):
        assert (await gateway.chat("auto")).status_code == 200
    first, second = (await gateway.http.get("/router/v1/backends")).json()["data"]
    assert (first["breaker"], second["breaker"]) == ("open", "closed")
    assert [each["health"] for each in second["backends"]] == ["ejected", "unchecked"]
    assert second["backends"][1]["url"] == f"http://{backend.endpoint}/v1"


async def test_decisions_read_as_sentences_in_the_order_of_their_rank(serve, backend):
    code, law = ({"type": "keyword", "name": name} for name in ("code", "law"))
    either = {"operator": "OR", "conditions": [code, law]}
    rules = {"operator": "AND", "conditions": [either, {"operator": "NOT", "conditions": [law]}]}
    refs = {"modelRefs": [{"model": "m"}]}
    routing = {
        "signals": {"keywords": [{"name": name, "keywords": [name, "more"]} for name in ("code", "law")]},
        "decisions": [
            {"name": "rest", "priority": 9, **refs},
            {"name": "picky", "rules": rules, "fallback": {"enabled": True}, **refs},
        ],
    }
    gateway = await serve(document(provider_model("m", backend), routing=routing))
    picky, rest = (await gateway.http.get("/router/v1/decisions")).json()["recipes"][0]["decisions"]
    assert (picky["when"], picky["falls_back"]) == ("(keyword code or keyword law) and not keyword law", True)
    assert (rest["when"], rest["falls_back"]) == ("always", False)
    assert picky["rules"]["conditions"][0]["conditions"][0]["meaning"] == "has any of: code, more"


def test_every_decision_of_a_real_document_is_described():
    written = load_config(samples("v0.3/agent.yaml")).document
    routings = [written.routing, *(recipe.routing for recipe in written.recipes)]
    described = [each["name"] for recipe in describe_recipes(written) for each in recipe["decisions"]]
    assert described and sorted(described) == sorted(it.name for each in routings for it in each.decisions)


async def test_a_lone_backend_shows_its_failures_in_a_row(serve, backend):
    backend.script(fails(503), fails(503))
    gateway = await serve(document(provider_model("m", backend)))
    for expected in (1, 2, 0):
        await gateway.chat("m")
        (model,) = (await gateway.http.get("/router/v1/backends")).json()["data"]
        assert model["backends"][0]["failures_in_a_row"] == expected


async def test_a_brief_list_of_local_models_lacks_only_their_options_and_hashes(serve, tmp_path):
    machine = Machine(tmp_path)
    machine.model("small")
    gateway = await serve(machine.document())
    whole, brief = [
        (await gateway.http.get("/router/v1/models", params={"brief": each})).json()["data"][0]
        for each in (False, True)
    ]
    assert whole.keys() - brief.keys() - {"model_hash"} == {"options", "config_hash"}
    assert brief.items() <= whole.items()
