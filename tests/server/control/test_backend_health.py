import pytest

from tests.support.backend import fails
from tests.support.gateway import document, eventually, provider_model


async def failing(gateway):
    models = (await gateway.http.get("/router/v1/backends?failing=true")).json()["data"]
    return [
        (each["health"], each["failures_in_a_row"], each["problem"])
        for model in models
        for each in model["backends"]
        if each["problem"]
    ]


async def test_a_backend_with_no_check_is_failing_until_it_answers_and_no_prompt_is_quoted(serve, backend):
    backend.script(fails(500, "Hello is a bad prompt"))
    gateway = await serve(document(provider_model("m", backend)))
    await gateway.chat("m")
    [(health, count, problem)] = await failing(gateway)
    assert (health, count, "status 500" in problem, "Hello" in problem) == ("failing", 1, True, False)
    await gateway.chat("m")
    assert await failing(gateway) == []


async def test_an_ejected_backend_keeps_its_count_and_reason(serve, start_backend, backend):
    down = await start_backend(fails(503, "warming up"))
    gateway = await serve(document(provider_model("m", down, backend, reliability={"consecutive_5xx": 2})))
    for _ in range(6):
        await gateway.chat("m")
    assert await failing(gateway) == [("ejected", 2, "Last failure: status 503, warming up.")]


async def test_a_failed_health_check_gives_its_reason(serve, start_backend):
    down = await start_backend(fails(500))
    gateway = await serve(document(provider_model("m", down, reliability={"health_check_path": "/health"})))
    [replica] = gateway.service.gateway.snapshot.models.aliases["m"].replicas
    await eventually(lambda: not replica.passes_checks)
    assert await failing(gateway) == [("unhealthy", 0, "Its health check failed: status 500.")]


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize("stream", [False, True])
async def test_a_refused_key_is_failing_until_it_is_taken_and_ejects_nothing(serve, backend, status, stream):
    backend.script(*[fails(status, "Bad key sk-wrong")] * 3)
    refs = [{"endpoint": backend.endpoint, "api_key": "sk-wrong"}]
    gateway = await serve(
        document({"name": "m", "backend_refs": refs, "reliability": {"consecutive_5xx": 1}})
    )
    for _ in range(3):
        await gateway.chat("m", stream=stream)
    [(health, count, problem)] = await failing(gateway)
    assert (health, count) == ("failing", 0)
    assert problem.startswith(f"It refused our key with status {status}.")
    assert "sk-wrong" not in problem
    await gateway.chat("m", stream=stream)
    assert await failing(gateway) == []
