"""Finds the document in a file: the file itself, a Helm values file, or a Kubernetes ConfigMap."""

from pathlib import Path
from typing import Any

from modelyard.base.problems import InvalidFile, Problem
from modelyard.config.yaml.reading import read_yaml
from modelyard.config.yaml.tree import Mapping

_DOCUMENT_KEYS = ("version", "listeners", "providers", "routing", "recipes")


def find_document(
    text: str | bytes, file: Path | None, problems: list[Problem], offset: int = 0
) -> tuple[Mapping, bool]:
    """The document, and whether the file wraps it."""

    def refusal(message: str, remedy: str) -> InvalidFile:
        return InvalidFile([*problems, Problem("error", message, remedy, file, offset + 1)])

    trees = read_yaml(text, file, problems, offset)
    if not offset and (entries := config_map_entries(trees)):
        if len(entries) > 1:
            raise refusal("the file's ConfigMaps hold several documents", "Keep one.")
        data, key = entries[0]
        return find_document(data[key], file, problems, data.places[key].line)
    if len(trees) > 1:
        raise refusal(f"the file holds {len(trees)} YAML documents", "Remove the --- lines between them.")
    tree = trees[0] if trees else Mapping()
    if not isinstance(tree, Mapping):
        raise refusal(
            "the file is not a mapping of keys to values", "`modelyard config init` writes a starter."
        )
    if "apiVersion" in tree and "kind" in tree:
        raise refusal(
            f"this Kubernetes {tree['kind']} holds no document", "Name a document or its ConfigMap."
        )
    document: Mapping = inside_helm_values(tree)
    return document, bool(offset) or document is not tree


def config_map_entries(trees: list[Any]) -> list[tuple[Any, str]]:
    """Each ConfigMap's `data` with the key under which it holds a document's text."""
    entries = [
        (tree["data"], key)
        for tree in trees
        if isinstance(tree, dict) and tree.get("kind") == "ConfigMap" and isinstance(tree.get("data"), dict)
        for key, value in tree["data"].items()
        if key.endswith((".yaml", ".yml")) and isinstance(value, str)
    ]
    return [(data, key) for data, key in entries if key == "config.yaml"] or entries


def inside_helm_values(tree: Any) -> Any:
    if "providers" in tree or "routing" in tree:
        return tree
    inner = (tree.get(key) for key in ("configOverride", "config"))
    return next((each for each in inner if isinstance(each, dict) and each.keys() & _DOCUMENT_KEYS), tree)
