from tests.support.commands import modelyard
from tests.support.gateway import document, provider_model


async def test_a_hosted_model_is_removed_only_once_confirmed(serve, backend, tmp_path):
    gateway = await serve(document(provider_model("maker/old", backend), provider_model("kept", backend)))
    file = tmp_path / "config.yaml"
    unconfirmed = await modelyard("rm", "maker/old", MODELYARD_URL=gateway.url)
    assert unconfirmed.returncode == 1 and "maker/old" in file.read_text()
    ended = await modelyard("rm", "--yes", "Maker/Old", MODELYARD_URL=gateway.url)
    assert (ended.returncode, ended.stdout) == (0, "Removed maker/old.\n")
    assert "maker/old" not in file.read_text()
    assert [each["id"] for each in (await gateway.http.get("/v1/models")).json()["data"]] == ["kept"]
