import pytest

from tests.support.local import Machine, loaded


async def test_a_loaded_model_is_listed_shown_and_removed(tmp_path, serve):
    machine = Machine(tmp_path)
    machine.model("chat")
    gateway = await serve(machine.document())
    await gateway.http.post("/router/v1/load", json={"model": "chat"})
    assert [each["id"] for each in (await gateway.http.get("/router/v1/library")).json()["data"]] == ["chat"]
    assert (await gateway.http.get("/router/v1/library/chat")).json()["kind"] == "chat"
    planned = await gateway.http.delete("/router/v1/library/chat?dry_run=true")
    assert (planned.json()["files"], await loaded(gateway)) == (
        [str(tmp_path / "kcpps/chat.kcpps")],
        ["chat"],
    )
    assert (await gateway.http.delete("/router/v1/library/chat")).json()["freed"] == 0
    assert (await gateway.http.get("/router/v1/library/chat")).status_code == 404
    assert await loaded(gateway) == []


@pytest.mark.parametrize(
    "sections",
    [
        {"providers": {"defaults": {"model": "chat"}}},
        {"providers": {"models": [{"name": "chat", "backend_refs": [{"provider": "local"}]}]}},
        {"routing": {"decisions": [{"name": "all", "modelRefs": [{"model": "chat"}]}]}},
        {"routing": {"modelCards": [{"name": "chat"}]}},
        {"model_groups": {"some": {"models": ["chat"]}}},
    ],
)
async def test_a_model_that_the_config_names_is_not_removed(tmp_path, serve, sections):
    machine = Machine(tmp_path)
    named, other = machine.model("chat"), machine.model("other")
    gateway = await serve(machine.document(**sections))
    await gateway.chat("chat")
    for refused in (
        await gateway.http.delete("/router/v1/library/chat"),
        await gateway.http.request("DELETE", "/api/delete", json={"model": "chat"}),
    ):
        assert refused.status_code == 400 and "Take it out of the config first" in refused.text
    await gateway.http.delete("/router/v1/library/other")
    assert (named.exists(), other.exists(), await loaded(gateway)) == (True, False, ["chat"])
