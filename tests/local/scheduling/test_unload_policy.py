"""From `.kcpps` files to what is loaded afterwards."""

import pytest

from modelyard.config.load import load_config
from modelyard.local.catalog import Catalog, read_catalog
from tests.support.scheduling import Simulation
from tests.support.stand_ins import write_kcpps

TEXT, KOBOLD = {"model_param": "m.gguf"}, {"backend_mode": "kobold"}
EMBEDS = {"embeddingsmodel": "e.gguf"}
CONFIGS = {
    **dict.fromkeys("TU", TEXT),
    **{name: {**TEXT, "router_run_separate": True} for name in "PQR"},
    "I": {"sdmodel": "i.safetensors"},
    "W": {"whispermodel": "w.bin"},
    "K": {**TEXT, **KOBOLD},
    "KI": {"sdmodel": "i.safetensors", **KOBOLD},
    "V": {"vllm": {"snapshot": {"path": "v"}}},
    "E": EMBEDS,
    "S": {**EMBEDS, "run_embed_separate": True},
    "KS": {**EMBEDS, **KOBOLD, "run_embed_separate": True},
    "VS": {"vllm": {"snapshot": {"path": "v"}, "task": "embed"}, "run_embed_separate": True},
    "TE": {**TEXT, **EMBEDS},
    "TI": {**TEXT, "sdmodel": "i.safetensors"},
}


@pytest.mark.parametrize(
    ("order", "policies", "afterwards"),
    [
        ("T I U", {"U": "none"}, "U I"),
        ("T I", {"I": "none"}, "T I"),
        ("T W I", {"I": "text"}, "I"),
        ("T W I", {"I": "voice"}, "I"),
        ("T I W U", {"U": ["image"]}, "U W"),
        ("T I U", {"U": ["config:other"]}, "U I"),
        ("T I", {"I": ["config:T"]}, "I"),
        ("T I P U", {"U": "all"}, "U P"),
        ("P T", {"P": ["image"]}, "T P"),
        ("T P I", {"P": ["image"]}, "T I"),
        ("P K", {"P": ["family:kobold"]}, "K"),
        ("K KI", {}, "KI"),
        ("T I U", {"U": ["none", "text"]}, "T I"),
        # The text backend holds one config across families, and so does the image backend.
        ("T I K", {}, "K I"),
        ("K V", {}, "V"),
        ("T I KI", {}, "T KI"),
        ("T E", {}, "E"),
        ("K I", {"I": "family:kobold"}, "I"),
        ("T I", {"I": "family:kobold"}, "T I"),
        # A policy acts before a load, and not on every request.
        ("U I U", {"U": "image"}, "U I"),
        # A pooled config unloads nothing, and steps aside only for shared loads.
        ("T I P", {"P": "all"}, "T I P"),
        ("P Q", {"P": "all"}, "P Q"),
        ("P T", {"P": "all"}, "T"),
        ("P T", {"P": "config:T"}, "T"),
        ("P E", {"P": "text"}, "E"),
        ("P S", {"P": "text"}, "P S"),
        ("P S", {"P": "embeddings"}, "S"),
        ("P Q P R", {}, "P R"),
        # There is one standalone embedding runtime, which ordinary loads leave alone.
        ("T S U", {"U": "all"}, "S U"),
        ("T S KS", {}, "T KS"),
        ("KS VS T", {}, "VS T"),
        # The lanes of one config never push each other out.
        ("TE", {}, "TE TE"),
        ("TI", {"TI": "all"}, "TI TI"),
        ("TI T", {}, "TI T"),
    ],
)
def test_what_stays_loaded(tmp_path, order, policies, afterwards):
    for name in set(order.split()):
        write_kcpps(tmp_path, name, **CONFIGS[name], router_unload_policy=policies.get(name), note=name)
    catalog = read_catalog(
        load_config(None, models_dir=tmp_path), "llama_sdcpp", Catalog(), is_new_config=True
    )
    yard = Simulation(pool_size=2)
    for name in order.split():
        if name not in catalog.invalid:
            yard.use(*(part.footprint for part in catalog.entries[name].processes))
    assert sorted(each.footprint.config_id for each in yard.alive) == sorted(afterwards.split())
