"""`filters`, as a model's `parameters`."""

from typing import Any

from modelyard.config.importing.llama_swap.macros import Macros, escaped
from modelyard.config.importing.rendering import Verbatim
from modelyard.config.importing.source import Settings
from modelyard.config.schema.models.parameters import RESERVED_PARAMETERS


def read_filters(owner: Settings, macros: Macros) -> tuple[dict[str, Any], dict[str, Verbatim]]:
    """The model's parameters, and what it sets besides when it is asked for by each name."""
    filters = owner.section("filters")
    stripped = (*macros.texts(filters, "stripParams"), *macros.texts(filters, "strip_params"))
    names = [name.strip() for each in stripped for name in each.split(",")]
    removed = [
        escaped(name) for name in dict.fromkeys(names) if name and _is_free(name, filters, "stripParams")
    ]
    by_id = filters.section("setParamsByID")
    return (
        {"remove": removed, "set": _values(filters, "setParams", macros)},
        {macros.fill(name, by_id, name): _values(by_id, name, macros) for name in by_id},
    )


def _values(holder: Settings, key: str, macros: Macros) -> Verbatim:
    values = holder.section(key)
    found = {name: macros.value(values.take(name), values, name) for name in values}
    return Verbatim({name: value for name, value in found.items() if _is_free(name, holder, key)})


def _is_free(name: str, holder: Settings, key: str) -> bool:
    if name != "model" and name in RESERVED_PARAMETERS:  # llama-swap ignores "model" too
        holder.lose(key, f"{name} is the client's to choose")
    return name not in RESERVED_PARAMETERS
