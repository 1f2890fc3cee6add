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
