import os
from pathlib import Path

import pytest

from modelyard.base.problems import UserError
from modelyard.base.progress import silent
from modelyard.kcpps.reading import read_kcpps
from modelyard.local.assets.identity import config_hash, model_hash
from modelyard.local.assets.index import HashIndex
from modelyard.local.assets.needs import needs_of, with_paths
from modelyard.local.assets.resolver import Resolver
from modelyard.local.assets.sources import AssetOffer
from modelyard.local.engines.llama.server import llama_values
from tests.support.portable import REPOSITORY, by_hash, document_with, exported, put, sha256
from tests.support.stand_ins import write_kcpps

WEIGHTS = os.urandom(300_000)
HASH = sha256(WEIGHTS)


class Receiver:
    def __init__(self, folder):
        self.folder, self.offers = folder, []
        self.document = document_with(folder, file_roots=["roots"], shared_dir="shared")
        self.landing = folder / "shared" / "sha256" / HASH[:2] / HASH

    def resolve(self, values):
        """Gives each file's source, and sets `model` to what an engine would be given."""
        config = read_kcpps(write_kcpps(self.folder / "kcpps", "it", **values))
        self.model = with_paths(config, self.document).model_for("text").path
        (need,) = needs_of(config, self.document, "llama_sdcpp", ["text"])
        resolver = Resolver(self.document, HashIndex(), tuple, lambda _: self.offers)
        return [found.source for found in resolver.resolve(need, silent)]

    def add_peer(self, hub, content, size=None):
        name = f"peer/{len(self.offers)}"
        hub.repositories[name] = {"file": content}
        url = f"{hub.storage_url}/storage/{name}/resolve/main/file"
        self.offers.append(AssetOffer(url, size or len(WEIGHTS), {"Authorization": "Bearer cluster"}, name))


@pytest.fixture
def here(tmp_path):
    return Receiver(tmp_path)


def test_this_machine_comes_first_then_a_peer_then_the_origin(here, hub):
    values = by_hash(WEIGHTS, hub=hub)
    own = put(here.folder / "roots" / "deep" / "renamed.bin", WEIGHTS)
    put(here.folder / "roots" / "m.gguf", b"a namesake")
    unrelated = put(here.folder / "roots" / "huge.gguf", b"of another size")
    here.add_peer(hub, WEIGHTS)
    assert (here.resolve(values), hub.downloads, HashIndex().known(unrelated)) == (["local"], [], None)
    assert (here.model.name, here.model.read_bytes()) == ("m.gguf", WEIGHTS)
    own.write_bytes(b"edited since")
    assert (here.resolve(values), hub.downloads) == (["peer"], [("file", 0, "Bearer cluster")])
    (here.landing / "m.gguf").unlink()
    here.offers.clear()
    assert (here.resolve(values), here.model.read_bytes()) == (["huggingface"], WEIGHTS)
    hub.requests.clear()
    assert (here.resolve(values), hub.requests) == (["local"], [])


def test_an_origin_that_was_seen_before_is_used_again(here, hub):
    here.resolve(by_hash(WEIGHTS, hub=hub))
    while HashIndex().origin_of(HASH) is None:  # noted once the file is safe on disk
        os.sched_yield()
    (here.landing / "m.gguf").unlink()
    assert here.resolve(by_hash(WEIGHTS)) == ["huggingface"]


def test_a_small_file_in_git_is_downloaded_without_reading_every_other(here, hub):
    unrelated = put(here.folder / "roots" / "huge.gguf", b"of any size")
    values = by_hash(b"{{ messages }}", "chat.jinja", hub=hub)
    assert (here.resolve(values), here.model.read_bytes()) == (["huggingface"], b"{{ messages }}")
    assert HashIndex().known(unrelated) is None


def test_a_file_of_more_blocks_than_are_in_memory_arrives_whole(here, hub):
    large = os.urandom(20_000_000)
    here.add_peer(hub, large, len(large))
    assert (here.resolve(by_hash(large)), sha256(here.model.read_bytes())) == (["peer"], sha256(large))


def test_a_cut_transfer_resumes(here, hub):
    here.add_peer(hub, WEIGHTS)
    put(here.landing / ".partial", WEIGHTS[:500])
    hub.faults = [lambda rest: rest[:1000]]
    assert (here.resolve(by_hash(WEIGHTS)), here.model.read_bytes()) == (["peer"], WEIGHTS)
    assert [start for _, start, _ in hub.downloads] == [500, 1500]


@pytest.mark.parametrize("left", [b"junk", WEIGHTS + b"more"], ids=["wrong", "too long"])
def test_a_bad_leftover_is_not_held_against_a_good_source(here, hub, left):
    put(here.landing / ".partial", left)
    assert (here.resolve(by_hash(WEIGHTS, hub=hub)), here.model.read_bytes()) == (["huggingface"], WEIGHTS)


@pytest.mark.parametrize("sent", [WEIGHTS[::-1], WEIGHTS + b"x"], ids=["wrong", "too long"])
def test_a_corrupt_copy_is_refused_and_the_next_is_tried(here, hub, sent):
    here.add_peer(hub, sent)
    with pytest.raises(UserError, match=r"From peer/0: m\.gguf arrived damaged"):
        here.resolve(by_hash(WEIGHTS))
    assert (list(here.landing.iterdir()), here.model.exists()) == ([], False)
    here.add_peer(hub, WEIGHTS)
    assert (here.resolve(by_hash(WEIGHTS)), here.model.read_bytes()) == (["peer"], WEIGHTS)


def test_a_peers_redirect_does_not_carry_the_token_away(here, hub):
    hub.repositories["peer/a"] = {"file": WEIGHTS}
    here.offers.append(
        AssetOffer(f"{hub.url}/peer/a/resolve/main/file", len(WEIGHTS), {"Authorization": "x"})
    )
    with pytest.raises(UserError, match="HTTP 302"):
        here.resolve(by_hash(WEIGHTS))
    assert hub.downloads == []


def test_an_origin_with_another_hash_or_commit_is_not_downloaded(here, hub):
    values = by_hash(WEIGHTS, hub=hub)
    with pytest.raises(UserError, match=f"that file's SHA-256 is {HASH}"):
        here.resolve(values | {"model_param_hash": "0" * 64})
    hub.repositories[f"{REPOSITORY}-0"]["README.md"] = b"a new commit"
    with pytest.raises(UserError, match="another commit"):
        here.resolve(values)
    assert hub.downloads == []


def test_a_file_too_large_for_the_disk_is_refused_before_a_byte_comes(here, hub):
    here.offers.append(AssetOffer(hub.storage_url, 10**16))
    with pytest.raises(UserError, match=r"m\.gguf needs 9313225\.7 GB.*models\.shared_dir"):
        here.resolve(by_hash(WEIGHTS))
    assert hub.requests == []


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_disk_that_fills_up_leaves_nothing_in_use(here, hub):
    here.landing.mkdir(parents=True)
    (here.landing / ".partial").symlink_to("/dev/full")
    with pytest.raises(UserError, match="shared is full"):
        here.resolve(by_hash(WEIGHTS, hub=hub))
    assert ([path.name for path in here.landing.iterdir()], here.model.exists()) == ([".partial"], False)


def test_shards_from_different_places_end_up_side_by_side_or_not_at_all(here):
    second = "m-00002-of-00002.gguf"
    values = by_hash(b"one", "m-00001-of-00002.gguf") | {"model_param_shards": {second: {"sha256": HASH}}}
    put(here.folder / "roots" / "a" / "first", b"one")
    put(here.folder / "roots" / "a" / second, b"not the second")
    with pytest.raises(UserError, match=f"SHA-256 of {second}"):
        here.resolve(values)
    assert not here.model.exists()
    put(here.folder / "roots" / "b" / "second", WEIGHTS)
    assert here.resolve(values) == ["local", "local"]
    assert here.model.with_name(second).read_bytes() == WEIGHTS


def test_shards_that_another_tool_left_out_come_from_the_same_commit(here, hub):
    first, second = (f"m-0000{n}-of-00002.gguf" for n in (1, 2))
    hub.repositories[REPOSITORY] = {first: WEIGHTS, second: b"two"}
    origin = f"hf://{REPOSITORY}@{hub.commit(REPOSITORY)[:7]}/{first}"
    assert here.resolve(by_hash(WEIGHTS, first) | {"model_param_hf": origin}) == ["huggingface"] * 2
    assert here.model.with_name(second).read_bytes() == b"two"


def test_an_export_is_looked_for_only_among_files_of_its_size(here):
    own = put(here.folder / "sender" / "m.gguf", WEIGHTS)
    values = exported(write_kcpps(own.parent, "it", model_param=own))
    own.unlink()
    unrelated = put(here.folder / "roots" / "huge.gguf", b"of another size")
    with pytest.raises(UserError, match="no file here has"):
        here.resolve(values)
    assert HashIndex().known(unrelated) is None
    put(here.folder / "roots" / "renamed", WEIGHTS)
    assert here.resolve(values) == ["local"]


@pytest.mark.parametrize("loras", ["styles", ["styles", "one.gguf"], ["one.gguf", "styles", "styles/deep"]])
def test_lora_folders_and_llama_keys_come_back_as_they_were(here, loras):
    sender = here.folder / "roots"
    for name in ("m.gguf", "own.gguf", "one.gguf", "styles/a.safetensors", "styles/deep/b.pt"):
        put(sender / name, name.encode())
    put(sender / "styles" / "notes.txt", b"private")
    values = {"model_param": "m.gguf", "llama_model_param": "own.gguf", "sdmodel": "m.gguf", "sdlora": loras}
    original = read_kcpps(write_kcpps(sender, "it", **values))
    portable = write_kcpps(here.folder / "kcpps", "it", **exported(original.file))
    assert "notes" not in portable.read_text()
    assert exported(portable) == exported(original.file)

    saved = read_kcpps(portable)
    assert [it.bundle.key for it in needs_of(saved, here.document, "kobold", ["text"])] == ["model_param"]
    for need in needs_of(saved, here.document, "llama_sdcpp", ["text", "image"]):
        Resolver(here.document, HashIndex(), tuple).resolve(need, silent)
    bound = with_paths(saved, here.document)
    assert Path(llama_values(bound).text("model_param")).read_bytes() == b"own.gguf"
    for ours, theirs in zip(bound.assets["sdlora"], original.assets["sdlora"], strict=True):
        names = [{file.relative_to(it.path) for file in it.path.rglob("*.[sp]*")} for it in (ours, theirs)]
        assert (ours.path.is_dir(), names[0]) == (theirs.path.is_dir(), names[1])
    assert len({(config_hash(it), model_hash(it, HashIndex().hash)) for it in (bound, original)}) == 1
