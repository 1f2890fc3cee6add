import json
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest

from modelyard.base.problems import UserError
from modelyard.local.assets.index import HashIndex
from modelyard.local.weights.getting.pull import parse_reference, pull_model
from modelyard.local.weights.getting.pulled import Reference
from modelyard.local.weights.header import read_header
from tests.support.model_files import write_model
from tests.support.portable import sha256
from tests.support.tiny_llama import write_repository

NAME = "maker/Thing-7B-GGUF"
WEIGHTS = os.urandom(300_000)


@pytest.fixture
def one_file(hub):
    hub.repositories[NAME] = {"thing-Q4_K_M.gguf": WEIGHTS}
    return hub


def test_all_shards_and_the_projector_come_with_their_origins(hub):
    shards = ["Q8_0/thing-Q8_0-00001-of-00002.gguf", "Q8_0/thing-Q8_0-00002-of-00002.gguf"]
    others = ["thing-Q4_K_M.gguf", "mmproj-F32.gguf", "mmproj-F16.gguf", "README.md"]
    hub.repositories[NAME] = {name: name.encode() for name in shards + others}
    steps = {}
    files = pull_model(f"{NAME}:q8_0", lambda step, done, total: steps.update({step: done == total}))
    wanted = [*shards, "mmproj-F16.gguf"]
    assert (files.name, files.model.read_text(), files.projector.name) == ("Thing-7B-Q8_0", *wanted[::2])
    assert steps == {f"Downloading {name}": True for name in wanted}
    for name in wanted:
        while not (known := HashIndex().find(sha256(name.encode()))):  # noted once it is safe on disk
            time.sleep(0.01)
        assert (known.path.read_text(), str(known.origin)) == (name, f"hf://{NAME}@{hub.commit(NAME)}/{name}")


def test_a_second_pull_asks_nobody_and_an_update_does(one_file):
    first = pull_model(NAME)
    one_file.requests.clear()
    one_file.repositories[NAME] = {"thing-Q4_K_M.gguf": b"newer"}
    assert (pull_model(NAME.lower()), one_file.requests) == (first, [])
    assert pull_model(NAME, update=True).model.read_bytes() == b"newer"
    assert (pull_model(NAME).model.read_bytes(), first.model.read_bytes()) == (b"newer", WEIGHTS)


@pytest.mark.parametrize("damaged", [WEIGHTS[:1000], WEIGHTS[::-1], b""], ids=["cut", "changed", "empty"])
@pytest.mark.parametrize("reference", [NAME, f"{NAME}:Q4_K_M"])
def test_a_file_that_was_damaged_later_is_replaced_by_the_next_pull(one_file, damaged, reference):
    file = pull_model(NAME).model
    file.write_bytes(damaged)
    os.utime(file, (1, 1))  # the clock may not have ticked since the pull
    assert (pull_model(reference).model, file.read_bytes()) == (file, WEIGHTS)


def test_pruning_the_cache_after_an_update_keeps_what_older_configs_name(one_file):
    first = pull_model(NAME)
    one_file.repositories[NAME] = {"thing-Q4_K_M.gguf": b"newer"}
    pull_model(NAME, update=True)
    (cached,) = huggingface_hub.scan_cache_dir().repos
    assert [bool(it.refs) for it in cached.revisions if it.snapshot_path == first.model.parent] == [True]


def test_a_tag_is_pulled_apart_from_the_main_branch(one_file):
    one_file.tags[NAME, "v1.0"] = {"thing-Q4_K_M.gguf": b"older"}
    assert pull_model(f"{NAME}@v1.0").model.read_bytes() == b"older"
    assert pull_model(NAME).model.read_bytes() == WEIGHTS
    with pytest.raises(UserError, match="no such branch, tag or commit"):
        pull_model(f"{NAME}@v2")


def test_a_name_in_other_case_finds_what_the_cache_has(one_file):
    theirs = huggingface_hub.hf_hub_download(NAME, "thing-Q4_K_M.gguf")
    files = pull_model(NAME.lower())
    assert (files.name, files.model, len(one_file.downloads)) == ("Thing-7B", Path(theirs), 1)


def test_without_links_the_download_is_moved_and_not_copied(one_file, monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_SYMLINKS", True)
    inodes = set()
    files = pull_model(NAME, lambda *_: inodes.update(it.stat().st_ino for it in tmp_path.glob("**/blobs/*")))
    assert (files.model.read_bytes(), {files.model.lstat().st_ino}) == (WEIGHTS, inodes)


def test_a_storage_server_that_falters_is_asked_again(one_file):
    one_file.faults = [lambda rest: rest[:1000], 500, 429]
    assert pull_model(NAME).model.read_bytes() == WEIGHTS
    assert [start for _, start, _ in one_file.downloads] == [0, 1000, 1000, 1000]


def test_a_hub_that_is_busy_for_a_moment_is_asked_again(one_file):
    one_file.refusals = [429, 503]
    assert (pull_model(NAME).model.read_bytes(), one_file.refusals) == (WEIGHTS, [])


@pytest.mark.parametrize("place", ["/api/models/", "/resolve/", "/storage/"])
def test_a_rate_limit_is_waited_out_for_as_long_as_the_hub_says(one_file, monkeypatch, place):
    slept, steps = [], set()
    monkeypatch.setattr("modelyard.local.weights.getting.download.time", SimpleNamespace(sleep=slept.append))
    said = [{"RateLimit": '"api";r=0;t=200'}, *[{"Retry-After": 10}] * 6, {}]
    one_file.rate_limits = [(place, headers) for headers in said]
    assert pull_model(NAME, lambda step, *_: steps.add(step)).model.read_bytes() == WEIGHTS
    assert sum(slept) == 200 + 6 * 10 + 60
    assert "Waiting 200s for a rate limit to lift" in steps


@pytest.mark.parametrize("place", ["/api/models/", "/resolve/", "/storage/"])
def test_a_rate_limit_of_hours_is_reported_at_once(one_file, place):
    one_file.rate_limits = [(place, {"Retry-After": 7200})]
    with pytest.raises(UserError, match=r"limiting your requests.*HF_TOKEN"):
        pull_model(NAME)


def test_a_drafter_can_be_pulled_by_its_name(one_file):
    one_file.repositories[NAME]["MTP/thing-Q4_0-MTP.gguf"] = b"drafter"
    assert pull_model(f"{NAME}:thing-Q4_0-MTP.gguf").model.read_bytes() == b"drafter"


def test_a_second_pull_says_that_it_waits_and_downloads_nothing(one_file):
    one_file.faults, one_file.stall = [lambda rest: rest[:1000]], threading.Event()
    has_begun = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        first = thread.submit(pull_model, NAME, lambda *_: has_begun.set())
        assert has_begun.wait(60)
        second = pull_model(NAME, lambda step, *_: step.startswith("Waiting") and one_file.stall.set())
    assert (first.result(), [start for _, start, _ in one_file.downloads]) == (second, [0, 1000])


def test_a_deleted_file_is_fetched_again(one_file):
    pull_model(NAME).model.resolve().unlink()
    assert pull_model(NAME).model.read_bytes() == WEIGHTS


def test_the_cache_is_shared_with_the_hubs_own_client(one_file):
    one_file.repositories[NAME]["thing-Q8_0.gguf"] = b"larger"
    theirs = huggingface_hub.hf_hub_download(NAME, "thing-Q8_0.gguf")
    assert pull_model(f"{NAME}:Q8_0").model == Path(theirs)
    ours = pull_model(NAME).model
    assert ours == Path(huggingface_hub.hf_hub_download(NAME, ours.name, local_files_only=True))
    assert len(one_file.downloads) == 2


@pytest.mark.parametrize(("honours_ranges", "starts"), [(True, [0, 1000, 2000]), (False, [0, 0, 0])])
def test_a_cut_connection_is_picked_up_again(one_file, honours_ranges, starts):
    one_file.faults, one_file.honours_ranges = [lambda rest: rest[:1000]] * 2, honours_ranges
    assert pull_model(NAME).model.read_bytes() == WEIGHTS
    assert [start for _, start, _ in one_file.downloads] == starts


def test_a_killed_pull_goes_on_where_it_stopped(hub, tmp_path):
    write_model(tmp_path / "source" / "thing-Q4_K_M.gguf", tensors={"token_embd.weight": 500_000})
    hub.publish(NAME, tmp_path / "source")
    hub.faults, hub.stall = [lambda rest: rest[:1_000_000]], threading.Event()
    command = [sys.executable, "-m", "modelyard", "pull", NAME, "--models", tmp_path / "kcpps"]
    with subprocess.Popen(command) as pull:
        while not any(part.stat().st_size > 900_000 for part in tmp_path.glob("hub-cache/*/blobs/*")):
            assert pull.poll() is None
            time.sleep(0.02)
        pull.kill()
    hub.stall.set()
    assert not list(tmp_path.glob("kcpps/*"))
    subprocess.run(command, check=True)
    model = json.loads((tmp_path / "kcpps" / "Thing-7B.kcpps").read_bytes())["model_param"]
    assert Path(model).read_bytes() == hub.repositories[NAME]["thing-Q4_K_M.gguf"]
    assert hub.downloads[1][1] > 900_000


def test_damaged_bytes_are_never_kept(one_file):
    one_file.faults = [lambda rest: rest[::-1]]
    with pytest.raises(UserError, match="arrived damaged"):
        pull_model(NAME)
    assert pull_model(NAME).model.read_bytes() == WEIGHTS


@pytest.mark.parametrize(("is_gated", "message"), [(True, "is gated. Accept"), (False, "if it is private")])
def test_a_token_opens_a_closed_repository_and_goes_only_to_the_hub(one_file, monkeypatch, is_gated, message):
    one_file.tokens[NAME], one_file.gated = "hf_secret", {NAME} if is_gated else set()
    with pytest.raises(UserError, match=f"{message}.*HF_TOKEN"):
        pull_model(NAME)
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    assert pull_model(NAME).model.read_bytes() == WEIGHTS
    assert one_file.downloads == [("thing-Q4_K_M.gguf", 0, None)]


def test_a_missing_repository_is_named(hub):
    with pytest.raises(UserError, match="There is no repository maker/nothing"):
        pull_model("maker/nothing")


def test_an_unreachable_hub_is_named(hub, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(
            huggingface_hub.constants, "ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}"
        )
        with pytest.raises(UserError, match=r"127\.0\.0\.1:\d+ cannot be reached"):
            pull_model(NAME)


def test_a_model_too_large_for_the_disk_is_refused_before_a_byte_comes(one_file):
    one_file.claimed_size = 10**16
    with pytest.raises(UserError, match=r"needs 9313225.7 GB.*HF_HOME"):
        pull_model(NAME)
    assert not one_file.downloads


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_disk_that_fills_up_midway_is_named(one_file, tmp_path):
    blob = pull_model(NAME).model.resolve()
    blob.unlink()
    blob.with_name(f"{blob.name}.incomplete").symlink_to("/dev/full")
    with pytest.raises(UserError, match="hub-cache is full"):
        pull_model(NAME)
    assert not blob.exists()


def test_a_repository_that_lacks_a_shard_is_refused(hub):
    hub.repositories[NAME] = {"thing-00001-of-00002.gguf": b"half"}
    with pytest.raises(UserError, match="lacks thing-00002-of-00002"):
        pull_model(NAME)


def test_safetensors_are_converted_without_the_other_formats(hub, tmp_path):
    write_repository(tmp_path / "source", shards=2)
    (tmp_path / "source" / "pytorch_model.bin").write_text("the same again")
    hub.publish("maker/Thing", tmp_path / "source")
    plain, half = pull_model("maker/Thing"), pull_model("maker/Thing:f16")
    assert (plain.name, read_header(plain.model).file_type) == ("Thing", "Q8_0")
    assert (half.name, read_header(half.model).file_type) == ("Thing-F16", "F16")
    assert sorted(name for name, *_ in hub.downloads) == sorted(
        hub.repositories["maker/Thing"].keys() - {"pytorch_model.bin"}
    )


def test_what_a_killed_conversion_left_is_removed(hub, tmp_path):
    write_repository(tmp_path / "source")
    hub.publish("maker/Thing", tmp_path / "source")
    model = pull_model("maker/Thing").model
    left = model.rename(model.with_name(f".{model.name}.0123abcd.partial"))
    assert (pull_model("maker/Thing").model.exists(), left.exists()) == (True, False)


def test_another_architecture_is_refused_before_its_weights_come(hub):
    hub.repositories[NAME] = {"config.json": b'{"architectures": ["T5Model"]}', "model.safetensors": WEIGHTS}
    with pytest.raises(UserError, match="it is a T5Model model"):
        pull_model(NAME)
    assert [name for name, *_ in hub.downloads] == ["config.json"]


def test_other_formats_are_refused_by_name(hub):
    hub.repositories[NAME] = {"config.json": b"{}", "model.onnx": b""}
    with pytest.raises(UserError, match=r"it has \.json, \.onnx files"):
        pull_model(NAME)


@pytest.mark.parametrize(
    ("content", "message"), [("{", "is damaged"), ('{"version":2,"pulls":1}', "version")]
)
def test_a_record_that_cannot_be_read_is_left_alone(hub, home, content, message):
    (home / "state").mkdir(parents=True)
    (home / "state" / "pulls.json").write_text(content)
    with pytest.raises(UserError, match=message):
        pull_model(NAME)


@pytest.mark.parametrize(
    ("reference", "wanted", "revision"),
    [
        (" a/b.1 ", "", ""),
        ("hf.co/a/b.1:Q4_0", "Q4_0", ""),
        ("hf://a/b.1:latest", "", ""),
        ("a/b.1@v2:Q4_0", "Q4_0", "v2"),
        ("hf://a/b.1@0123abc/q/x.gguf", "q/x.gguf", "0123abc"),
        ("https://huggingface.co/a/b.1/?library=llama-cpp-python#use", "", ""),
        ("https://huggingface.co/a/b.1/tree/main", "", ""),
        ("https://huggingface.co/a/b.1/tree/refs%2Fpr%2F3/Q8_0/", "Q8_0", "refs/pr/3"),
        ("https://huggingface.co/a/b.1/resolve/main/q/x%2By.gguf?download=true", "q/x+y.gguf", ""),
    ],
)
def test_references_as_people_paste_them(reference, wanted, revision):
    assert parse_reference(reference) == Reference("a/b.1", wanted, revision)


@pytest.mark.parametrize(
    "reference", ["model.gguf", "./a.gguf", "../a", "a/b/c", "a/..", "", "a/b/tree/x%2F..%2Fy"]
)
def test_what_is_not_a_reference_is_explained(reference):
    with pytest.raises(UserError, match="Write OWNER/REPO"):
        parse_reference(reference)
