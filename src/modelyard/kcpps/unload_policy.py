"""`router_unload_policy`: a set of triggers."""

from dataclasses import dataclass
from typing import Literal, get_args

from modelyard.base.problems import nearest
from modelyard.kcpps.values import BadValue, Values

Family = Literal["kobold", "llama_sdcpp", "vllm"]
Lane = Literal["text", "image", "embeddings", "voice", "music"]
FAMILIES: tuple[Family, ...] = get_args(Family)
LANES: tuple[Lane, ...] = get_args(Lane)

_KEY = "router_unload_policy"
_WORDS = ("none", "all", *LANES, *(f"family:{family}" for family in FAMILIES))


@dataclass(frozen=True)
class UnloadPolicy:
    """What to unload before a model loads. The default is `none`."""

    everything: bool = False
    lanes: frozenset[Lane] = frozenset()
    families: frozenset[Family] = frozenset()
    configs: frozenset[str] = frozenset()  # IDs, which need not exist


def parse_unload_policy(value: object) -> UnloadPolicy:
    """Read one trigger or a list of them. Raises BadValue."""
    words, configs = set(), set()
    for entry in Values({_KEY: value}).texts(_KEY):
        kind, colon, name = (part.strip() for part in entry.partition(":"))
        if kind.lower() == "config" and name:
            configs.add(name[:-6] if name.lower().endswith(".kcpps") else name)
        elif (word := (kind + colon + name).lower()) in _WORDS:
            words.add(word)
        else:
            raise BadValue(_KEY, _explain_unknown(entry))
    if (absorbing := words & {"none", "all"}) and len(words) + len(configs) > 1:
        raise BadValue(_KEY, f'"{max(absorbing)}" cannot be combined with other triggers')
    return UnloadPolicy(
        "all" in words,
        frozenset(lane for lane in LANES if lane in words),
        frozenset(family for family in FAMILIES if f"family:{family}" in words),
        frozenset(configs),
    )


def _explain_unknown(entry: str) -> str:
    if "," in entry:
        return f'"{entry}" is not a trigger. Write several as a list, such as ["text", "image"]'
    guess = nearest(entry, _WORDS)
    hint = f'Did you mean "{guess}"? ' if guess else ""
    return f'"{entry}" is not a trigger. {hint}The triggers are {", ".join(_WORDS)} and config:<model-id>'
