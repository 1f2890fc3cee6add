"""Finds the mappings in the config's JSON Schema, and gives each its one place in the reference."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from docgen.markdown import anchor
from modelyard.config.schema.routing.plugins import PLUGINS

Json = dict[str, Any]

# Each page's title, and the paths at which it starts. It takes all below them, up to another page's start.
# Each top-level mapping must start a page, or share its definition with one that does.
# A mapping that several settings share is described at its start, if it has one, else on the earliest page.
PAGES = {
    "access.md": ("Addresses and access", ("server", "listeners[]", "auth", "security")),
    "local-models.md": ("Local models", ("models", "backend", "limits")),
    "engines.md": ("Engines", ("llama", "sdcpp", "whispercpp", "onnx", "kobold", "vllm")),
    "providers.md": ("Providers", ("providers", "providers.models[].parameters")),
    "model-groups.md": ("Model groups", ("model_groups.NAME",)),
    "model-cards.md": ("Model cards and quality", ("routing.modelCards[]", "evaluation")),
    "routing.md": ("Routing", ("routing", "entrypoints[]", "recipes[]", "global.router")),
    "signals.md": ("Signals", ("routing.signals", "routing.projections")),
    "algorithms.md": (
        "Algorithms",
        (
            "routing.decisions[].algorithm",
            "routing.decisions[].algorithm.learned",
            "routing.decisions[].algorithm.router_dc",
            "routing.decisions[].algorithm.automix",
            "routing.decisions[].algorithm.hybrid",
        ),
    ),
    "graphs.md": ("Request graphs", ("routing.decisions[].algorithm.graph", "global.integrations.looper")),
    "plugins.md": ("Plugins", ("routing.decisions[].plugins[]", "global.integrations.tools")),
    "classifiers.md": ("Classifier models", ("global.model_catalog", "global.model_catalog.bindings.NAME")),
    "services.md": ("Services and stores", ("global.services", "global.stores")),
    "logging.md": ("Logging", ("logging",)),
    "cluster.md": ("Cluster", ("cluster",)),
    "README.md": ("Settings", ("global", "updates")),
}


@dataclass
class Shape:
    """A mapping with known keys."""

    properties: dict[str, Json]
    required: list[str]
    page: str
    heading: str
    path: str
    # The other settings that take it, each with the shape that the setting belongs to.
    uses: list[tuple["Shape", str]] = field(default_factory=list)

    def label(self, key: str) -> str:
        """A short path to one of its settings."""
        return f"{self.heading.strip('`').removeprefix('type: ')}.{key}" if self.path else key

    def link(self, text: str, from_page: str) -> str:
        return f"[{text}]({'' if from_page == self.page else self.page}#{anchor(self.heading)})"


def references(schema: Json, suffix: str = "") -> Iterator[tuple[str, str]]:
    """The definitions that a setting's value may hold, each with what that adds to the setting's path."""
    if "$ref" in schema:
        yield definition_name(schema), suffix
    for member in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from references(member, suffix)
    if "items" in schema:
        yield from references(schema["items"], f"{suffix}[]")
    if isinstance(schema.get("additionalProperties"), dict):
        yield from references(schema["additionalProperties"], f"{suffix}.NAME")


def definition_name(schema: Json) -> str:
    return str(schema["$ref"]).rpartition("/")[2]


class Shapes:
    def __init__(self, schema: Json) -> None:
        self._definitions: dict[str, Json] = schema["$defs"]
        self.root = Shape(schema["properties"], [], "README.md", "Top level", "")
        self.by_name: dict[str, Shape] = {}
        self._starts = {self._name_at(path) for _, paths in PAGES.values() for path in paths}
        for page, (_, paths) in PAGES.items():
            for path in paths:
                for shape in self._place(self._name_at(path), page, _last_key(path), path):
                    self._descend(shape)
        for holder in (self.root, *self.by_name.values()):
            for key, setting in holder.properties.items():
                for name, suffix in references(setting):
                    used = self.by_name.get(name)
                    if used and used.path != f"{holder.path}.{key}{suffix}".lstrip("."):
                        used.uses.append((holder, key))

    def variant(self, name: str) -> str | None:
        """The `type` that chooses this definition among several, for a graph's step or a plugin."""
        if name.endswith("Step"):
            return str(self._definitions[name]["properties"]["type"]["const"])
        return next((kind for kind, settings in PLUGINS.items() if settings.__name__ == name), None)

    def _name_at(self, path: str) -> str:
        name, properties = "", self.root.properties
        for key in path.replace("[]", "").replace(".NAME", "").split("."):
            name, _ = next(references(properties[key]))
            properties = self._definitions[name]["properties"]
        return name

    def _place(self, name: str, page: str, label: str, path: str) -> list[Shape]:
        """The new shape; none if the definition already has a place, or has no keys."""
        definition, variant = self._definitions[name], self.variant(name)
        if name in self.by_name or not definition.get("properties"):
            return []
        heading = f"`type: {variant}`" if variant else f"`{label}`"
        required = definition.get("required", [])
        self.by_name[name] = Shape(definition["properties"], required, page, heading, path)
        return [self.by_name[name]]

    def _descend(self, holder: Shape) -> None:
        for key, setting in holder.properties.items():
            placed = []
            for name, suffix in references(setting):
                path = f"{holder.path}.{key}{suffix}"
                if name not in self._starts or path in PAGES[holder.page][1]:
                    placed += self._place(name, holder.page, holder.label(key) + suffix, path)
            for shape in placed:
                self._descend(shape)


def _last_key(path: str) -> str:
    """With the `[]` or `.NAME` that follows it."""
    return path[path.removesuffix(".NAME").rfind(".") + 1 :]
