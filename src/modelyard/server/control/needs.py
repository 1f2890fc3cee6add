"""The access that each control route needs. Any not listed here needs an admin key or the owner's token."""

from modelyard.server.route import Need

CONTROL_PREFIX = "/router/v1/"

# These write neither config, keys nor files, and show neither the document nor anyone's prompt.
_VIEWS = frozenset(
    {
        "backends",
        "catalog",
        "docs",
        "engines/missing",
        "library",
        "models",
        "nodes",
        "openapi.json",
        "pulls",
        "requests",
        "runtimes",
        "summary",
        "usage",
        "usage/series",
    }
)
_OPERATIONS = frozenset({"load", "unload", "route/preview"})


def need_for(method: str, path: str) -> Need:
    name = path.removeprefix(CONTROL_PREFIX)
    if method == "POST":
        is_open = name in _OPERATIONS
    elif method == "GET" and name == "owner/proofs":
        return Need.BE_HERE
    else:
        is_open = method in ("GET", "HEAD") and (name in _VIEWS or name.startswith("requests/"))
    return Need.OPERATE if is_open else Need.CONFIGURE
