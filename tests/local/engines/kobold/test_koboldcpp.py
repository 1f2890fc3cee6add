import asyncio
import json
import sys
from dataclasses import replace

import pytest

from modelyard.local.engines.engine import ENGINE_KEY, CannotLaunch
from modelyard.local.processes.child import Child
from tests.support.needs import samples
from tests.support.stand_ins import fake_model, install

RISKY = {
    "hordekey": "k",
    "mcpfile": "/tools.json",
    "agent": True,
    "savedatafile": "/saved",
    "downloaddir": "/d",
}


@pytest.fixture
def kobold(tmp_path):
    return install("koboldcpp", tmp_path / "bin")


def copy_of(bench, kobold, **setup):
    launch = bench.launch(kobold.path, **setup)
    copy = bench.scratch / "settings.kcpps"
    assert str(copy) in launch.arguments
    assert copy.stat().st_mode & 0o077 == 0
    return json.loads(copy.read_text()), launch


def test_it_gets_the_whole_config_on_our_port_behind_our_key(bench, kobold, tmp_path):
    saved = bench("kobold", model=["m.gguf"], port_param=5013, password="theirs", a_forks_key={"x": 1})
    http = saved.start(kobold.path)
    assert http.post("/api/v1/generate", json={}).json()["results"][0]["text"] == "m 1 2"
    assert http.post("/api/v1/generate", json={}, headers={"authorization": "none"}).status_code == 401
    settings = kobold.starts[0]["settings"]
    assert (settings["model"], settings["a_forks_key"]) == ([str(tmp_path / "m.gguf")], {"x": 1})
    assert ENGINE_KEY not in " ".join(kobold.starts[0]["arguments"])


def test_a_strangers_file_is_made_harmless(bench, kobold):
    always = {"onready": "echo", "remotetunnel": True, "exporttemplate": "/t", "launch": True, "admin": True}
    saved = bench("kobold", model="m.gguf", host="", **always, **RISKY)
    settings, launch = copy_of(saved, kobold)
    assert [key for key in (*always, *RISKY) if settings.get(key)] == []
    assert (settings["host"], len(launch.warnings)) == ("127.0.0.1", len(RISKY))
    settings, _ = copy_of(saved, kobold, trusts_config=True)
    assert {key: settings[key] for key in (*always, *RISKY) if settings[key]} == RISKY


def test_a_real_template_keeps_its_urls_and_downloads_into_our_folder(bench, kobold, home):
    saved = json.loads(samples("kcpps/MiniMax-H3-Image-16GB.kcppt").read_text())
    settings, launch = copy_of(bench("kobold", **saved), kobold)
    assert settings["sdmodel"] == saved["sdmodel"]
    assert not (settings["routermode"] or settings["autoswapmode"])
    assert launch.folder.is_relative_to(home)


def test_separate_embeddings_split_the_config(bench, kobold, tmp_path):
    saved = {
        "model": "m.gguf",
        "embeddingsmodel": fake_model(tmp_path / "e.gguf"),
        "run_embed_separate": True,
    }
    saved |= {"threads": 3, "usecuda": []}
    primary, _ = copy_of(bench("kobold", **saved), kobold)
    separate, _ = copy_of(bench("kobold", "embeddings", **saved), kobold)
    assert "embeddingsmodel" not in primary
    assert {"model", "usecuda"}.isdisjoint(separate)
    assert (separate["embeddingsmodel"], separate["threads"], separate["usecpu"]) == (
        saved["embeddingsmodel"],
        3,
        True,
    )


def test_hand_edited_values_are_given_the_types_that_it_needs(bench, kobold):
    saved = {
        "usecpu": "false",
        "contextsize": "4096",
        "threads": None,
        "gpulayers": "",
        "hordemodelname": "7",
    }
    settings, _ = copy_of(bench("kobold", model="m.gguf", **saved), kobold)
    assert {key: settings[key] for key in saved if key in settings} == {
        "usecpu": False,
        "contextsize": 4096,
        "hordemodelname": "7",
    }


def test_models_under_other_engines_keys_are_put_under_its_own(bench, kobold, tmp_path):
    saved = dict.fromkeys(("sddiffusionmodel", "transcribemodel", "talkermodel", "sdcontrolnet"), "m.gguf")
    settings, launch = copy_of(bench("kobold", "image", sdmodel="", **saved), kobold)
    assert {settings[key] for key in ("sdmodel", "whispermodel", "ttsmodel")} == {str(tmp_path / "m.gguf")}
    assert launch.warnings == ('"sdcontrolnet" is ignored: koboldcpp has no such setting.',)


def test_without_a_contextsize_it_gets_the_one_that_is_advertised(bench, kobold):
    saved = bench("kobold", model="m.gguf")
    assert copy_of(saved, kobold)[0]["contextsize"] == saved.engine.context_size(saved.config) == 16384


@pytest.mark.parametrize("saved", [{"jinjathink": False}, {"reasoning_preserve": True}])
def test_jinja_is_on_where_requests_carry_kwargs(bench, kobold, saved):
    assert copy_of(bench("kobold", model="m.gguf", jinja=False, **saved), kobold)[0]["jinja"] is True


def test_it_unpacks_itself_where_we_clean_up(bench, kobold):
    saved = bench("kobold", model="m.gguf")
    environment = saved.launch(kobold.path).environment
    assert {environment[name] for name in ("TMPDIR", "TMP", "TEMP")} == {str(saved.scratch)}


async def test_secrets_that_it_prints_stay_out_of_the_log(bench, kobold):
    saved = bench("kobold", model="m.gguf", hordekey="horde-secret")
    launch, heard = saved.launch(kobold.path, trusts_config=True), []
    line = f"{'x' * 1990}{ENGINE_KEY} horde-secret"
    printing = replace(launch, arguments=(sys.executable, "-c", f"print({line!r})"))
    child = Child(asyncio.get_running_loop(), printing, heard.append)
    await child.exited
    await child.stop(0)
    assert "".join(heard) == f"{'x' * 1990}[hidden] [hidden]"


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"rpcmode": "host"}, "rpcmode"),
        ({"sdvae_hash": "a" * 64, "sdvae_filename": "v.gguf"}, "portable"),
        ({"model_param": "it.kcpps"}, "settings file"),
        ({"sdmodel": "gone"}, "no such file"),
    ],
)
def test_what_cannot_serve_is_refused(bench, kobold, values, said):
    with pytest.raises(CannotLaunch, match=said):
        bench("kobold", model="m.gguf", **values).launch(kobold.path)
