"""Lays an IntelligentPool and an IntelligentRoute over a document's tree.

The tree's variables are expanded by then, so no text of a resource can read the environment.
"""

from typing import Any

from pydantic import Field

from modelyard.base.problems import InvalidFile, Problem
from modelyard.config.compat.older_shape import entries, section
from modelyard.config.schema.models.cards import Lora
from modelyard.config.schema.models.pricing import Price, Pricing
from modelyard.config.yaml.tree import Mapping, Place, Sequence
from modelyard.kube.fields import Fields, snake, unknown_fields
from modelyard.kube.file_guards import keep_guards
from modelyard.kube.kinds import Json

# A route's name for a key, where it is not just the document's in camelCase.
SIGNAL_KEYS = {"contextRules": "context", "factCheckRules": "fact_check"}
DECISION_KEYS = {"signals": "rules", "modelRefs": "modelRefs", "candidateIterations": "candidateIterations"}


class TokenPrices(Fields):
    currency: str | None = None
    input_token_price: Price | None = None
    output_token_price: Price | None = None
    cached_input_token_price: Price | None = None
    cache_write_token_price: Price | None = None

    def per_million(self) -> Json:
        prices = {
            "prompt_per_1m": self.input_token_price,
            "completion_per_1m": self.output_token_price,
            "cached_input_per_1m": self.cached_input_token_price,
            "cache_write_per_1m": self.cache_write_token_price,
        }
        scaled = {key: round(price * 1e6, 9) for key, price in prices.items() if price is not None}
        return scaled | ({"currency": self.currency} if self.currency else {})


class ModelFields(Fields):
    """What both a pool and a SemanticRouter say of a model."""

    reasoning_family: str | None = None
    loras: list[Lora] = Field(default_factory=list)

    def reasoning(self, defaults: Json) -> Json:
        if not self.reasoning_family:
            return {}
        if "reasoning_families" in defaults:  # the older shape, in which a document defines its own
            return {"reasoning_family": self.reasoning_family}
        return {"reasoning": {"family": self.reasoning_family}}


class PoolModel(ModelFields):
    name: str
    pricing: TokenPrices | None = None


class PoolSpec(Fields):
    default_model: str
    models: list[PoolModel] = Field(min_length=1)


class RouteSpec(Fields):
    signals: Json = Field(default_factory=dict)
    decisions: list[Json]


class PoolAndRoute:
    def __init__(self, pool_spec: Json, route_spec: Json) -> None:
        self._pool, self._route = PoolSpec.model_validate(pool_spec), RouteSpec.model_validate(route_spec)
        self.warnings: list[Problem] = []  # from the last file that it was laid over
        names = [model.name for model in self._pool.models]
        if len(set(names)) < len(names):
            raise InvalidFile([Problem("error", "a model is listed twice", "Keep one.", key="spec.models")])

    def __call__(self, tree: Mapping) -> None:
        providers, routing = _part(tree, "providers", {}), _part(tree, "routing", {})
        defaults = _part(providers, "defaults", {})
        _put(defaults, "model", self._pool.default_model)
        models, cards = _by_name(providers, "models"), _by_name(routing, "modelCards")
        for model in self._pool.models:
            entry = models.get(model.name) or _add(providers, "models", model.name)
            if model.pricing:
                _put(entry, "pricing", _prices(model.name, section(entry, "pricing"), model.pricing))
            for key, value in model.reasoning(defaults).items():
                entry.pop("reasoning", None)
                _put(entry, key, value)
            name = str(entry.get("catalog", model.name))
            cards[name] = cards.get(name) or _add(routing, "modelCards", name)
            if "loras" in model.model_fields_set:
                _put(cards[name], "loras", [lora.model_dump() for lora in model.loras])
        written = _respelt(self._route.signals, SIGNAL_KEYS)
        signals = {key: _snake_throughout(rules) for key, rules in written.items()}
        decisions = [_decision(each) for each in self._route.decisions]
        kept = keep_guards(routing, decisions, signals)
        self.warnings = [*unknown_fields(self._pool), *unknown_fields(self._route), *kept]
        _put(routing, "signals", signals)
        _put(routing, "decisions", decisions)


def _prices(model: str, in_file: Json, in_pool: TokenPrices) -> Json:
    """The file's prices, with those that the pool gives in their place."""
    given, currency = in_pool.per_million(), in_file.get("currency", Pricing().currency)
    if given.get("currency", currency) != currency and (left := in_file.keys() - given.keys()):
        message = f'the file has prices for "{model}" in {currency} that the pool does not replace'
        remedy = f"Use one currency, or remove {', '.join(sorted(left))} from the file."
        raise InvalidFile([Problem("error", message, remedy, key="spec.models")])
    return {**in_file, **given}


def _decision(written: Json) -> Json:
    decision = _respelt(written, DECISION_KEYS)
    return decision | {key: _snake_throughout(decision.get(key)) for key in ("rules", "modelRefs")}


def _respelt(mapping: Json, names: dict[str, str]) -> Json:
    respelt: Json = {}
    for key, value in mapping.items():
        name = names.get(key) or snake(key)
        if name in respelt:
            raise InvalidFile([Problem("error", "this is written in two spellings", "Keep one.", key=key)])
        respelt[name] = value
    return respelt


def _snake_throughout(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _snake_throughout(each) for key, each in _respelt(value, {}).items()}
    return [_snake_throughout(each) for each in value] if isinstance(value, list) else value


def _by_name(parent: Mapping, key: str) -> dict[str, Any]:
    return {str(entry.get("name")): entry for entry in entries(parent, key)}


def _add(parent: Mapping, key: str, name: str) -> Any:
    listed = _part(parent, key, [])
    listed.append(_as_tree({"name": name}))
    return listed[-1]


def _part(parent: Mapping, key: str, empty: Any) -> Any:
    if key not in parent:
        _put(parent, key, empty)
    if not isinstance(parent[key], type(empty)):
        raise InvalidFile([Problem("error", "this has the wrong form in the file", "Correct it.", key=key)])
    return parent[key]


def _put(mapping: Mapping, key: str, value: Any) -> None:
    mapping[key], mapping.places[key] = _as_tree(value), Place(key, line=0)


def _as_tree(value: Any) -> Any:
    if isinstance(value, list):
        sequence = Sequence()
        sequence.extend(map(_as_tree, value))
        sequence.places.update({index: Place(index, line=0) for index in range(len(value))})
        return sequence
    if isinstance(value, dict):
        mapping = Mapping()
        for key, each in value.items():
            if each is not None:
                _put(mapping, key, each)
        return mapping
    return value
