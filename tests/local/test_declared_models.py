import socket

import pytest

from modelyard.base.problems import InvalidFile
from modelyard.config.load import load_config_text
from tests.support.gateway import eventually
from tests.support.local import answer_of, loaded
from tests.support.stand_ins import fake_model


def declared(machine, name, port="${PORT}", **fields):
    weights = fake_model(machine.folder / f"{name}.gguf")
    command = [str(machine.llama.path), "--host", "127.0.0.1", "--model", weights, "--port", str(port)]
    return {"command": command, **fields}


async def test_models_on_one_fixed_port_take_turns_and_never_answer_for_a_stranger(machine, serve):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        port = stranger.getsockname()[1]
        url = f"http://127.0.0.1:{port}"
        models = {name: declared(machine, name, port, url=url, swap_group=name) for name in "ab"}
        gateway = await serve({"models": {"declared": models}})
        assert f"something else listens on port {port}" in (await gateway.chat("a")).text
    for name in "aba":
        assert answer_of(await gateway.chat(name)).startswith(name)
        assert await loaded(gateway) == [name]


async def test_its_own_idle_time_and_a_failed_preload_affect_no_other_model(machine, serve):
    models = {
        "broken": {"command": ["no-such-program", "${PORT}"]},
        "stays": declared(machine, "stays", swap_group="small", health_path="none"),
        "goes": declared(machine, "goes", idle_unload="50ms"),
    }
    await serve({"models": {"declared": models, "startup_model": [*models]}})
    await eventually(lambda: len(machine.llama.starts) == 2 and machine.llama.running == ["stays"])


def test_an_engine_on_the_internet_is_refused_since_it_would_count_as_private():
    with pytest.raises(InvalidFile, match="its network"):
        load_config_text("models: {declared: {a: {command: [x], url: 'https://api.example.com'}}}", None)
