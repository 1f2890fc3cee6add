"""Portable configs, made without the code under test."""

import hashlib
import json

from modelyard.base.progress import silent
from modelyard.config.load import load_config
from modelyard.kcpps.reading import read_kcpps
from modelyard.local.assets.export import export_config
from modelyard.local.assets.index import HashIndex

REPOSITORY = "maker/thing"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def by_hash(content, name="m.gguf", key="model_param", hub=None):
    """The keys that name a file. With a hub, it is published there and has an origin."""
    fields = {f"{key}_hash": sha256(content), f"{key}_filename": name}
    if hub:
        repository = f"{REPOSITORY}-{len(hub.repositories)}"
        hub.repositories[repository] = {f"q/{name}": content}
        fields[f"{key}_hf"] = f"hf://{repository}@{hub.commit(repository)}/q/{name}"
    return fields


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def exported(file):
    return json.loads(export_config(read_kcpps(file), HashIndex(), silent).content)


def document_with(folder, **models):
    text = json.dumps({"models": models}, default=str)
    return load_config(put(folder / "config.yaml", text.encode())).document
