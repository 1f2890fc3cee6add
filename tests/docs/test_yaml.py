"""Every example and YAML block loads without a warning. Mark another program's as in "```yaml prometheus"."""

import json
import re

import jsonschema
import pytest
from ruamel.yaml import YAML

from modelyard.config.load import load_config_text
from modelyard.config.schema.document import Document
from modelyard.config.schema.models.providers import ProviderModel
from modelyard.config.schema.routing.recipes import DefaultRouting
from modelyard.config.schema.services.model_catalog import ModelCatalog
from modelyard.config.stored_keys import ProviderKey, write_keys
from modelyard.kube.definitions import definitions
from modelyard.kube.fields import unknown_fields
from modelyard.kube.operator.router_document import config_files
from modelyard.kube.operator.router_spec import RouterSpec
from modelyard.kube.pool_and_route import PoolAndRoute
from modelyard.routing.probes import read_probes
from tests.support.manual import EXAMPLES, PAGES, fences, name_of

# The local models that the manual speaks of without declaring them.
LOCAL_MODELS = ("small", "big", "coder", "chat", "embedder", "local", "ours", "SmolLM2-135M-Instruct")
BLOCKS = [
    pytest.param(page, fence, id=f"{name_of(page)}:{fence.map[0] + 1}")
    for page in PAGES
    for fence in fences(page, "yaml", "yml")
    if " " not in fence.info
]


def keys_of(section):
    return {info.alias or name for name, info in section.model_fields.items()}


def parse(text):
    return list(YAML(typ="safe").load_all(text))


@pytest.fixture
def warnings_of(tmp_path, monkeypatch):
    """Load a document where the local models and keys that it names exist."""
    write_keys({"openai": ProviderKey("https://api.openai.com/v1", "typed-into-the-dashboard")})

    def load(text, **options):
        for name in re.findall(r"(?:\$\{|api_key_env\W+)([A-Z_]+)", text):
            if name != "PORT":
                monkeypatch.setenv(name, f"a-long-value-for-{name}")
        declared = re.findall(r'name"?: "?([\w-]+)', text)
        (tmp_path / "router.safetensors").touch()
        (tmp_path / "kcpps").mkdir(exist_ok=True)
        for name in LOCAL_MODELS:
            if name not in declared or "backend_refs" not in text:
                (tmp_path / "kcpps" / f"{name}.kcpps").write_text('{"model_param": "weights.gguf"}')
        return [str(it) for it in load_config_text(text, tmp_path / "config.yaml", **options).warnings]

    return load


def completed(fragment, page):
    """The smallest document that has the fragment where its keys belong."""
    if fragment.keys() <= keys_of(DefaultRouting):  # it goes on from the page's first example
        document = parse(fences(page, "yaml")[0].content)[0]
        return {**document, "routing": {**document["routing"], **fragment}}
    if fragment.keys() <= keys_of(ModelCatalog):
        return {"global": {"model_catalog": fragment}}
    assert fragment.keys() <= keys_of(ProviderModel), "these keys belong nowhere"
    return {"providers": {"models": [{"name": "mine", **fragment}]}}


def resource_warnings(resources, warnings_of):
    specs = {it["kind"]: it["spec"] for it in resources}
    schemas = {it["spec"]["names"]["kind"]: it["spec"]["versions"][0]["schema"] for it in definitions()}
    for resource in resources:
        jsonschema.Draft4Validator(schemas[resource["kind"]]["openAPIV3Schema"]).validate(resource)
    if "SemanticRouter" in specs:
        router = RouterSpec.model_validate(specs["SemanticRouter"])
        return [*unknown_fields(router), *config_files(router, "default", {}, "salt")[1]]
    overlay = PoolAndRoute(specs["IntelligentPool"], specs["IntelligentRoute"])
    models = [
        {"name": it["name"], "backend_refs": [{"endpoint": "127.0.0.1:8000"}]}
        for it in specs["IntelligentPool"]["models"]
    ]
    return overlay.warnings + warnings_of(json.dumps({"providers": {"models": models}}), overlay=overlay)


@pytest.mark.parametrize("example", EXAMPLES, ids=name_of)
def test_an_example_loads(example, warnings_of):
    assert warnings_of(example.read_text()) == []


@pytest.mark.parametrize(("page", "fence"), BLOCKS)
def test_a_block_loads(page, fence, warnings_of, tmp_path):
    first, *others = parse(fence.content)
    if "apiVersion" in first:
        assert resource_warnings([first, *others], warnings_of) == []
    elif "expected_decision" in fence.content:
        (tmp_path / "probes.yaml").write_text(fence.content)
        assert all(group.variants for group in read_probes(tmp_path / "probes.yaml").decisions)
    elif first.keys() & keys_of(Document):
        assert warnings_of(fence.content) == []
    else:
        assert warnings_of(json.dumps(completed(first, page))) == []


def test_a_misspelt_key_is_noticed(warnings_of):
    assert "unknown key" in warnings_of("models: {idle_unlaod: 1m}")[0]
