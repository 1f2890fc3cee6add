"""Makes a model ready on a gateway: pulls it if it is missing, and installs an engine if that is."""

import contextlib
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from modelyard.base.problems import UserError
from modelyard.base.progress import COMPILING
from modelyard.cli.connect.client import GatewayClient, Refusal
from modelyard.cli.output import remark

T = TypeVar("T")

_POLL_SECONDS = 0.1
_SECONDS_TO_NOTICE = 1.5


def with_model(client: GatewayClient, model: str, use: Callable[[str], T]) -> tuple[str, T]:
    """Calls `use` again after getting what the gateway lacked. Also returns the name that it is served as."""
    try:
        return model, _with_engine(client, model, use)
    except Refusal as refusal:
        if refusal.code == "no_route":
            remedy = "Name a model that `modelyard list` shows, or set up routing."
            raise UserError(f'"{model}" chose no model. {refusal}\n{remedy}') from None
        # A provider may not know a model that the gateway does.
        if refusal.code != "model_not_found" or _entry(client, model):
            raise
        known = _untagged(client, model) or _pulled_before(client, model) or _just_added(client, model)
        model = known or _pull(client, model, refusal)
    return model, _with_engine(client, model, use)


def served_name(client: GatewayClient, model: str) -> str:
    """Pulls the model if it is missing. Finding that out by chatting would record a failed request."""

    def look_up(name: str) -> None:
        try:
            if _entry(client, name) is None:
                _preview(client, name)
        except Refusal as refusal:
            if refusal.code == "model_not_found":  # the chat itself reports anything else
                raise

    return with_model(client, model, look_up)[0]


def prepare_model(client: GatewayClient, model: str) -> dict[str, Any]:
    """Loads the model, so that a fault shows before the user types. Returns its entry of `/v1/models`."""

    def load(name: str) -> dict[str, Any]:
        entry = _entry(client, name)
        try:
            if entry is None:
                _preview(client, name)
            elif entry.get("owned_by") == "local" and entry["status"]["value"] != "loaded":
                remark(f"Loading {name}...")
                _as_operator(client, "load", {"model": name})
            elif entry.get("owned_by") == "modelyard" and _routes_to_missing_engine(client, name):
                _install_engine()
        except Refusal as refusal:
            if refusal.status not in (401, 403):  # those may still chat
                raise
        return entry or {"id": name}

    return with_model(client, model, load)[1]


def _routes_to_missing_engine(client: GatewayClient, model: str) -> bool:
    """A routed name would not report it: its requests would just fall back to a paid model."""
    if not client.address.is_local:
        return False
    with contextlib.suppress(Refusal):
        missing = _as_operator(client, "engines/missing")["data"]
        if any(each["name"] == "llama.cpp" and each["can_install"] for each in missing):
            entries = (_entry(client, each["model"]) for each in _preview(client, model)["candidates"])
            return any(entry and entry["owned_by"] == "local" for entry in entries)
    return False


def _preview(client: GatewayClient, model: str) -> Any:
    """A pattern or an unlisted model may answer to a name that is not in the list."""
    return _as_operator(client, "route/preview", {"model": model, "text": "Hello"})


def _as_operator(client: GatewayClient, route: str, body: object = None) -> Any:
    """Uses a second client, so that the owner's token never reaches an agent through `client.key`."""
    return GatewayClient(client.address).ask(f"/router/v1/{route}", body)


def _entry(client: GatewayClient, model: str) -> dict[str, Any] | None:
    try:
        return dict(client.ask(f"/v1/models/{quote(model, errors='replace')}"))
    except Refusal as refusal:
        if refusal.status != 404:
            raise
        # llama-server has the same usual port, and would answer to any name with its own model.
        if not isinstance(refusal.code, str):
            raise client.not_a_gateway(refusal.status) from None
        return None


def _with_engine(client: GatewayClient, model: str, use: Callable[[str], T]) -> T:
    try:
        return use(model)
    except Refusal as refusal:
        if not client.address.is_local or "`modelyard engine install llama.cpp`" not in str(refusal):
            raise
    _install_engine()
    return use(model)


def _install_engine() -> None:
    from modelyard.cli.models.engines import install_llama_cpp

    with contextlib.redirect_stdout(sys.stderr):
        install_llama_cpp()


def _untagged(client: GatewayClient, model: str) -> str | None:
    plain = model.removesuffix(":latest")
    return plain if plain != model and _entry(client, plain) else None


def _just_added(client: GatewayClient, model: str) -> str | None:
    """A gateway takes a moment to notice what `add` wrote. Pulling by that name might get another model."""
    deadline = time.monotonic() + _SECONDS_TO_NOTICE
    while time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        if _entry(client, model):
            return model
    return None


def _pull(client: GatewayClient, reference: str, not_found: Refusal) -> str:
    """The gateway pulls, so the model lands in the folder that it serves, on whichever machine."""
    from modelyard.cli.control_client import ControlClient
    from modelyard.cli.progress import showing_progress

    control, is_compiling = ControlClient(client.address.url, None), False
    try:
        job = control.post("pulls", {"reference": reference})
        with showing_progress() as progress:
            try:
                while job["state"] == "running":
                    if job["step"] == COMPILING and not is_compiling:
                        is_compiling = True
                        remark(
                            "A faster engine is being compiled, which takes some minutes. Ctrl-C skips it."
                        )
                    progress(job["step"], job["done"], job["total"] or 0)
                    time.sleep(_POLL_SECONDS)
                    job = _job(control.get("pulls")["data"], job["id"])
            except KeyboardInterrupt:
                control.delete(f"pulls/{job['id']}")
                if not is_compiling:
                    raise
        if job["error"]:
            raise UserError(job["error"])
    except UserError as error:
        from modelyard.config.editing.hosted import is_hosted_name

        # It is not added unasked: a name such as openai/gpt-oss-20b may have meant a private, local copy.
        hosted = f"\nFor the hosted model, run `modelyard add {reference}`." * is_hosted_name(reference)
        raise UserError(f"{not_found}\nPulling it failed: {error}{hosted}") from None
    remark(f"{reference} is served as {job['model']}.")
    _remember(client, reference, job["model"])
    return str(job["model"])


def _job(jobs: list[dict[str, Any]], number: int) -> dict[str, Any]:
    cancelled = {"state": "failed", "error": "The pull was cancelled."}
    return next((job for job in jobs if job["id"] == number), cancelled)


def _pulled_before(client: GatewayClient, reference: str) -> str | None:
    """Saves asking for the pull again, which takes a second. The date tells a later model of that name."""
    model, created = _pulled_names()[1].get(f"{client.address.url} {reference}", ("", 0))
    entry = _entry(client, model) if model else None
    return model if entry and entry["created"] == created else None


def _remember(client: GatewayClient, reference: str, model: str) -> None:
    from modelyard.base.stored import remember

    if entry := _entry(client, model):
        file, names = _pulled_names()
        remember(file, names | {f"{client.address.url} {reference}": (model, entry["created"])})


def _pulled_names() -> tuple[Path, dict[str, tuple[str, int]]]:
    from modelyard.base.folders import cache_folder
    from modelyard.base.stored import recall

    file = cache_folder() / "pulled-names-v1.json"
    return file, recall(file, dict[str, tuple[str, int]]) or {}
