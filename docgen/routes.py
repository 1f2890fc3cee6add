"""The routes, from the gateway's route table and the control API's OpenAPI description."""

import inspect
from collections.abc import Iterator
from unittest.mock import Mock

from docgen.markdown import code_list, page, table
from modelyard.server.control.app import build_app
from modelyard.server.control.needs import CONTROL_PREFIX, need_for
from modelyard.server.route import Need
from modelyard.server.routes import FAMILIES
from modelyard.server.routes.cluster.nodes import PREFIX as NODE_PREFIX
from modelyard.server.routes.cluster.nodes import routes_for

# By module under `server/routes`, in the order of the page. Any other is listed under "Other routes".
_TITLES = {
    "conversation": "OpenAI, Azure OpenAI and Anthropic",
    "models": "Model lists",
    "gemini": "Gemini",
    "ollama": "Ollama",
    "kobold": "KoboldCpp",
    "media": "Images, sound, reranking, and the APIs of llama.cpp and vLLM",
}
_OTHERS = "Other routes"
_ACCESS = {Need.OPERATE: "operator", Need.CONFIGURE: "admin", Need.BE_HERE: "this machine"}
_INFERENCE = """\
In a path, `{name}` stands for one segment and `{name*}` for the rest. Every `GET` route also takes `HEAD`.
OpenAI's and Anthropic's routes also work without `/v1`, as LiteLLM's clients call them."""
_CONTROL = f"""\
These are under `{CONTROL_PREFIX}`. A running gateway describes their parameters and bodies at
`{CONTROL_PREFIX}openapi.json`, and on the dashboard's API page.

**admin** routes need an admin key or the owner's token. **operator** routes need the same, except on this
machine while no key is set, and under `security.profile: trusted_lan`."""
_NODES = f"""\
The machines of a [cluster](../models/cluster.md#trust) call these on each other, under `{NODE_PREFIX}`,
with the cluster's token. A slave joins by sending `node_id` and `node_url` to `register`, which answers 400
for an unlisted URL and 409 for a name in use. `runtime-status` is the heartbeat. `models` may list 5,000
models, in 8 MB. `inference/PATH` takes a request in its engine's own API, with the hashes that the master
expects, and `assets/{{sha256}}` takes a `Range`."""


def reference() -> str:
    return page(
        "Routes",
        *("## Inference APIs", _INFERENCE, *_inference()),
        *("## Control API", _CONTROL, *_control()),
        *("## Node API", _NODES, _nodes()),
    )


def _inference() -> Iterator[str]:
    groups: dict[str, dict[str, list[str]]] = {title: {} for title in (*_TITLES.values(), _OTHERS)}
    for family in FAMILIES:
        paths = groups[_TITLES.get(family.__name__.split(".")[3], _OTHERS)]
        for route in family.ROUTES:
            paths.setdefault(route.path, []).append(route.method)
    for title, paths in groups.items():
        yield f"### {title}"
        yield table(("Path", "Methods"), [(f"`{path}`", code_list(paths[path])) for path in sorted(paths)])


def _control() -> Iterator[str]:
    # Describing the routes calls none of them, so nothing that they depend on need be real.
    app = build_app(*(Mock() for _ in inspect.signature(build_app).parameters))
    areas: dict[str, list[tuple[str, str, str]]] = {}
    for path, operations in app.openapi()["paths"].items():
        for method, operation in operations.items():
            route = f"`{method.upper()} {path.removeprefix(CONTROL_PREFIX)}`"
            meaning = operation.get("description") or f"{operation['summary'].capitalize()}."
            row = route, _ACCESS[need_for(method.upper(), path)], meaning
            areas.setdefault(operation["tags"][0], []).append(row)
    for area, rows in areas.items():
        yield f"### {area.capitalize()}"
        yield table(("Route", "Access", "Meaning"), rows)


def _nodes() -> str:
    roles: dict[str, list[str]] = {}
    for role in ("master", "slave"):
        for route in routes_for(role).routes:
            path = route.path.removeprefix(NODE_PREFIX)
            if route.need is Need.NODE and not path.startswith("inference/"):
                roles.setdefault(f"`{route.method} {path}`", []).append(role)
    return table(("Route", "On"), [(route, ", ".join(on)) for route, on in roles.items()])
