"""`modelyard tune` on a real llama-server."""

import json
import os

import psutil
import pytest
from typer.testing import CliRunner

from modelyard.base.problems import UserError
from modelyard.cli.main import app
from modelyard.local.tuning import tuner
from modelyard.local.tuning.search import Speeds, TuningResult
from tests.support.stand_ins import write_kcpps
from tests.support.tiny_ggufs import write_tiny_gguf

pytestmark = pytest.mark.engine


@pytest.fixture
def tune(tmp_path, llama_server):
    document = tmp_path / "config.yaml"
    document.write_text(
        json.dumps({"backend": {"mode": "llama_sdcpp"}, "llama": {"binary_path": str(llama_server)}})
    )
    model = write_tiny_gguf(tmp_path / "m.gguf")
    write_kcpps(tmp_path / "kcpps", "m", model_param=str(model), contextsize=256, threads=1, batchsize=64)
    write_kcpps(tmp_path / "kcpps", "kobold", model_param=str(model), backend_mode="kobold")
    return lambda *words: CliRunner().invoke(
        app, ["tune", *words, "-c", str(document)], catch_exceptions=False
    )


def test_it_tries_what_the_user_left_open_and_shows_before_and_after(tune):
    others = set(psutil.Process().children())
    result = tune("m")
    assert "Left as you set them: threads, prompt threads, batch size." in result.stderr
    assert [line.split(":")[0] for line in result.stderr.splitlines() if "times the" in line] == [
        "flash attention off"
    ]
    assert result.stdout.split()[:6] == ["TOKENS", "A", "SECOND", "BEFORE", "AFTER", "GAIN"]
    assert not [each for each in set(psutil.Process().children()) - others if "llama" in each.name()]


def test_a_result_holds_until_it_is_reset_or_the_model_changes(tune, tmp_path, home, monkeypatch):
    async def search(start, *_):
        return TuningResult(start, {"flash attention": "off"}, Speeds(1, 1, 1, {}), Speeds(2, 2, 2, {}), ())

    def was_tuned():
        return "flash attention" in json.loads(tune("m", "--json").stdout)["choices_before"]

    monkeypatch.setattr(tuner, "search", search)
    assert "Kept for this machine and build: flash attention off." in tune("m").stdout
    [file] = home.glob("state/tuning/*")
    assert json.loads(file.read_text())["version"] == 1
    assert was_tuned()
    tune("m", "--reset")
    assert (was_tuned(), was_tuned()) == (False, True)
    os.utime(tmp_path / "m.gguf", (1, 1))
    assert not was_tuned()


@pytest.mark.parametrize(
    ("name", "words"), [("kobold", "only those can be tuned"), ("kobolt", 'mean "kobold"')]
)
def test_what_cannot_be_tuned_is_explained(tune, name, words):
    with pytest.raises(UserError, match=words):
        tune(name)
