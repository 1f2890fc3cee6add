"""The three CRDs, with the patterns and bounds of the config's own models."""

from functools import partial

from modelyard.config.json_schema import json_schema
from modelyard.kube.fields import Fields, camel
from modelyard.kube.kinds import DEFINITION, GROUP, POOL, ROUTE, ROUTER, VERSION, Json, Kind
from modelyard.kube.operator.router_document import CONFIG_PLACES, OLDER_CONFIG_KEYS
from modelyard.kube.operator.router_spec import RouterSpec
from modelyard.kube.pool_and_route import DECISION_KEYS, SIGNAL_KEYS, PoolSpec, RouteSpec
from modelyard.kube.structural import ANYTHING, field_at, renamed, structural, throughout

_READY = ("Ready", "string", '.status.conditions[?(@.type=="Ready")].reason')
_COLUMNS = {
    POOL: [_READY, ("Models", "integer", ".status.modelCount")],
    ROUTE: [_READY, ("Decisions", "integer", ".status.statistics.decisions")],
    ROUTER: [
        ("Phase", "string", ".status.phase"),
        ("Applied", "string", '.status.conditions[?(@.type=="Applied")].reason'),
        ("Ready", "integer", ".status.readyReplicas"),
    ],
}


def definitions() -> list[Json]:
    document = json_schema()
    del document["$defs"]["PluginEntry"]["properties"]["type"]["enum"]  # it lacks the older names, which load
    document = structural(document, document["$defs"])
    return [
        _definition(POOL, "ipool", _schema_of(PoolSpec)),
        _definition(ROUTE, "iroute", _route(document)),
        _definition(ROUTER, "sr", _router(document)),
    ]


def _schema_of(model: type[Fields]) -> Json:
    schema = model.model_json_schema()
    return structural(schema, schema.get("$defs", {}))


def _route(document: Json) -> Json:
    def respelt(schema: Json, keys: dict[str, str]) -> Json:
        names = {theirs: ours for ours, theirs in keys.items()}
        return renamed(schema, lambda key: names.get(key) or camel(key))

    in_camel_case = partial(throughout, change=partial(renamed, rename=camel))
    signals = in_camel_case(respelt(field_at(document, "routing.signals"), SIGNAL_KEYS))
    decision = respelt(field_at(document, "routing.decisions")["items"], DECISION_KEYS)
    for key in ("signals", "modelRefs"):
        decision["properties"][key] = in_camel_case(decision["properties"][key])
    decision["required"].append("signals")
    spec = _schema_of(RouteSpec)
    spec["properties"] |= {"signals": signals, "decisions": {"type": "array", "items": decision}}
    return spec


def _router(document: Json) -> Json:
    def allowing_quoted_fractions(schema: Json) -> Json:
        if schema.get("type") != "number":
            return schema
        return {key: value for key, value in schema.items() if key != "type"} | ANYTHING

    config = {
        key: ANYTHING if key in OLDER_CONFIG_KEYS else field_at(document, path)
        for key, path in CONFIG_PLACES.items()
    }
    spec = _schema_of(RouterSpec)
    spec["properties"]["config"]["properties"] = config
    spec["properties"]["config"] = throughout(spec["properties"]["config"], allowing_quoted_fractions)
    return spec


def _definition(kind: Kind, short_name: str, spec: Json) -> Json:
    columns = [*_COLUMNS[kind], ("Age", "date", ".metadata.creationTimestamp")]
    fields = {"spec": spec, "status": {"type": "object", **ANYTHING}}
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [
            {"name": name, "type": of_type, "jsonPath": path} for name, of_type, path in columns
        ],
        "schema": {"openAPIV3Schema": {"type": "object", "required": ["spec"], "properties": fields}},
    }
    names = {"kind": kind.name, "plural": kind.plural, "shortNames": [short_name]}
    return DEFINITION.object(
        f"{kind.plural}.{GROUP}",
        spec={"group": GROUP, "scope": "Namespaced", "names": names, "versions": [version]},
    )
