import json

import pytest

from tests.support.local import Machine
from tests.support.plugins import CLIENTS, ask, plugin
from tests.support.routing import decision


def routed_to_local(*plugins):
    return {"decisions": [decision("all", None, ["local"], plugins=plugins)]}


async def test_koboldcpp_gets_the_edits_in_its_own_dialect(serve, tmp_path):
    machine = Machine(tmp_path)
    machine.model("local")
    routing = routed_to_local(
        plugin("system_prompt", system_prompt="Be brief."),
        plugin("request_params", max_tokens_limit=9, blocked_params=["seed"]),
        plugin("response_cache", mode="exact"),
    )
    gateway = await serve(machine.document(backend={"mode": "kobold"}, routing=routing))
    replies = [await ask(gateway, "kobold", memory="Once.", sampler_seed=1, max_length=99) for _ in range(2)]
    assert replies[0].json()["results"][0]["text"] == replies[1].json()["results"][0]["text"]
    [sent] = [each["body"] for each in machine.engines["kobold"].requests if "generate" in each["path"]]
    assert (sent["memory"], sent["max_length"], "sampler_seed" in sent) == ("Be brief.\n\nOnce.", 9, False)


@pytest.mark.engine
async def test_a_real_model_reads_the_system_prompt_from_every_client(
    serve, tmp_path, llama_server, chat_gguf
):
    (tmp_path / "kcpps").mkdir()
    config = {"model_param": str(chat_gguf), "threads": 1, "contextsize": 1024}
    (tmp_path / "kcpps" / "local.kcpps").write_text(json.dumps(config))
    routing = routed_to_local(
        plugin("system_prompt", system_prompt="The user's dog is named Biscuit."),
        plugin("request_params", max_tokens_limit=16),
        plugin("response_cache", mode="exact"),
    )
    engine = {"backend": {"mode": "llama_sdcpp"}, "llama": {"binary_path": str(llama_server)}}
    gateway = await serve({**engine, "routing": routing})
    for client in CLIENTS:
        text = "The name of the user's dog is" if client == "kobold" else "What is my dog's name?"
        cold = {"options": {"temperature": 0}} if client == "ollama" else {"temperature": 0}
        first, again = [await ask(gateway, client, text, **cold) for _ in range(2)]
        assert ("Biscuit" in first.text, "Biscuit" in again.text) == (True, True), first.text
        assert again.headers["x-vsr-response-path"] == "cache"
