import pytest

from tests.support.gateway import document, provider_model
from tests.support.outcomes import fitted_file, graded_lines

MODELS = ("small", "big")


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return str(fitted_file(tmp_path_factory.mktemp("router"), graded_lines()))


@pytest.fixture
def config(backend, file):
    def config(**aim):
        groups = {"smart": {"models": MODELS, "learned": {"file": file, **aim}}}
        return document(*(provider_model(name, backend) for name in MODELS)) | {"model_groups": groups}

    return config


async def dials(gateway):
    return (await gateway.http.get("/router/v1/dials")).json()["data"]


@pytest.mark.parametrize(("aim", "value"), [("keep_quality", 0.875), ("share", 0.2), ("cost", 0.25)])
async def test_a_position_tells_what_the_router_then_does(serve, config, aim, value):
    gateway = await serve(config(**{aim: value}))
    [dial] = await dials(gateway)
    assert (dial["name"], dial["recipe"], dial["aim"], dial["value"]) == ("smart", None, aim, value)
    [present] = [it for it in dial["positions"] if it["value"] == value]
    share = present["shares"]["big"]
    assert present["cost"] == pytest.approx(0.1 + 0.9 * share)
    assert present["dollars"] == pytest.approx(present["cost"] * 0.01)
    delivered = {"keep_quality": present["quality"], "share": share, "cost": present["cost"]}
    assert delivered[aim] == pytest.approx(value, abs=0.03)
    replies = [
        await gateway.chat("smart", messages=[{"role": "user", "content": line["prompt"]}])
        for line in graded_lines(150, seed=1)
    ]
    to_big = [it.headers["x-vsr-selected-model"] == "big" for it in replies]
    assert sum(to_big) / len(to_big) == pytest.approx(share, abs=0.08)
    for end in (dial["positions"][0], dial["positions"][-1]):
        await gateway.reload(config(**{aim: end["value"]}))
        assert (await dials(gateway))[0]["value"] == end["value"]
    assert dial["other_aims"].keys() == {"keep_quality", "share", "cost"} - {aim}
    for other, positions in dial["other_aims"].items():
        await gateway.reload(config(**{other: positions[0]["value"]}))
        assert (await dials(gateway))[0]["positions"] == positions


async def test_a_default_group_has_one_dial_and_only_an_admin_sees_it(serve, config):
    written = config() | {"routing": {"decisions": [{"name": "borrowing"}]}}
    written["providers"]["defaults"] = {"model": "smart"}
    gateway = await serve(written)
    assert [(it["name"], it["value"]) for it in await dials(gateway)] == [("smart", 0.99)]
    assert (await gateway.http.get("/router/v1/dials", auth=None)).status_code == 401
