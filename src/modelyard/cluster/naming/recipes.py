"""Split recipes: one public ID whose lanes are different models, usually on different machines."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from modelyard.cluster.messages import Name, read
from modelyard.kcpps.unload_policy import LANES, Lane

FILE_NAME = "split-recipes.json"


class RecipeComponent(Struct, frozen=True):
    node_id: Name
    model_id: Name  # as that node knows it


class ClusterRecipe(Struct, frozen=True):
    id: Name
    public_id: str = ""
    public_image_id: str = ""
    text: RecipeComponent | None = None
    image: RecipeComponent | None = None
    embeddings: RecipeComponent | None = None
    voice: RecipeComponent | None = None
    music: RecipeComponent | None = None

    @property
    def name(self) -> str:
        return self.public_id or self.id

    def name_for(self, lane: Lane) -> str:
        return (lane == "image" and self.public_image_id) or self.name

    def components(self) -> dict[Lane, RecipeComponent]:
        return {lane: component for lane in LANES if (component := getattr(self, lane))}


class _Stored(Struct):
    recipes: list[ClusterRecipe]
    version: Literal[1] = 1


def read_recipes(file: Path) -> dict[str, ClusterRecipe]:
    """By each of their names. Blocks. Raises ValueError and OSError."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return {}
    recipes: dict[str, ClusterRecipe] = {}
    for recipe in read(_Stored, text.encode()).recipes:
        if not recipe.components():
            raise ValueError(f'"{recipe.name}" has none of {", ".join(LANES)}')
        for name in {recipe.name, recipe.name_for("image")}:
            if recipes.setdefault(name, recipe) is not recipe:
                raise ValueError(f'two recipes are named "{name}"')
    return recipes
