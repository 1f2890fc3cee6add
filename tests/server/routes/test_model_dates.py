import time

from tests.support.gateway import provider_model, routed


async def test_a_model_with_no_file_of_its_own_is_not_dated_1970(serve, backend):
    declared = {"models": {"declared": {"mine": {"command": ["never-run", "--port", "${PORT}"]}}}}
    gateway = await serve(routed([provider_model("m", backend)]) | declared)
    listed = (await gateway.http.get("/v1/models")).json()["data"]
    assert {"mine", "m", "auto"} <= {each["id"] for each in listed}
    for each in (*listed, (await gateway.http.get("/v1/models/mine")).json()):
        assert time.time() - 86400 < each["created"] <= time.time()
