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
with the cluster's token.

`inference/PATH` takes a request in its engine's own API, with the hashes of the model that the master means.
If the slave's model has changed since, the master chooses again, without spending a retry."""
_NODE_ROUTES = {
    "POST register": (
        'A slave joins with `{"node_id", "node_url"}`. 400 for an unlisted URL, and 409 for a name in use.'
    ),
    "GET runtime-status": "The heartbeat: what is loaded, the queue, and the revision of the model list.",
    "GET models": "The model list, fetched when its revision changes. At most 5,000 models and 8 MB.",
    "GET runtimes": "The slave's status, for the master's `ps`.",
    "POST logs": 'Engine output, for `{"model", "after"}`.',
    "POST load": 'Takes `{"model", "target"}`, with the ID that the model has on the slave.',
    "POST unload": "Takes the same body as `load`.",
    "POST assets/export": 'The portable config of `{"model"}`.',
    "POST assets/resolve": 'Finds or downloads the files of `{"model"}`.',
    "POST assets/lookup": 'Which of `{"hashes": [...]}` this machine holds. At most 1,000 hashes.',
    "POST assets/lookup-cluster": "The same, asked of every machine.",
    "GET assets/lacking": "The hashes that its configs name and that it does not have.",
    "POST assets/lacking-cluster": "The same, asked of every other machine.",
    "GET assets/{sha256}": "The file, or a `Range` of it.",
}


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
                roles.setdefault(f"{route.method} {path}", []).append(role)
    rows = [(f"`{route}`", ", ".join(on), _NODE_ROUTES[route]) for route, on in roles.items()]
    return table(("Route", "On", "Meaning"), rows)
