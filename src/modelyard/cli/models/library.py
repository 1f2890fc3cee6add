"""`modelyard list`, `show`, `rm` and `search`."""

import contextlib
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer

from modelyard.base.problems import UserError
from modelyard.base.sizes import readable_size
from modelyard.cli.connect.master import own_master
from modelyard.cli.control_client import ControlClient
from modelyard.cli.options import ConfigOption, JsonOption, ModelsOption, RemoteOption
from modelyard.cli.output import aligned, print_json, print_table, printable, remark

if TYPE_CHECKING:
    from modelyard.local.weights.getting.search import SearchResult

app = typer.Typer()


@app.command("list")
def list_(
    as_json: JsonOption = False,
    url: RemoteOption = None,
    config: ConfigOption = None,
    models: ModelsOption = None,
) -> None:
    """List your models, local and hosted."""
    from modelyard.cli.models.model_table import print_models

    print_models(config, models, url, as_json=as_json)


@app.command()
def show(
    model: Annotated[str, typer.Argument(help="A name that `list` shows.", show_default=False)],
    as_json: JsonOption = False,
    url: RemoteOption = None,
    config: ConfigOption = None,
    models: ModelsOption = None,
) -> None:
    """Show a model's size, context, files and settings."""
    if url:
        client = ControlClient(url, config)
        with _own_id(model, client) as own_id:
            facts = client.get(f"library/{quote(own_id, safe='')}")
    else:
        from modelyard.config.load import load_config
        from modelyard.local.library.details import describe_model

        loaded = load_config(config, models_dir=models)
        with _own_id(model, own_master(config, models)) as own_id:
            facts = describe_model(loaded, own_id)
    if as_json:
        print_json(facts)
        return
    rows = (
        ("" if number else key.replace("_", " "), line)
        for key, value in facts.items()
        for number, line in enumerate(_lines(key, value))
    )
    print(*aligned(rows), sep="\n")


@app.command()
def rm(
    names: Annotated[list[str], typer.Argument(metavar="MODEL...", help="Names that `list` shows.")],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    url: RemoteOption = None,
    config: ConfigOption = None,
    models: ModelsOption = None,
) -> None:
    """Remove models, and free what was downloaded for them alone. Files that you added stay."""
    from modelyard.cluster.files.lacking import needed_elsewhere
    from modelyard.config.editing.hosted import remove_hosted
    from modelyard.config.load import load_config
    from modelyard.local.library.details import find_model
    from modelyard.local.library.removal import plan_removal

    if url:
        client = ControlClient(url, config)
        for name in names:
            with _own_id(name, client) as own_id:
                route = f"library/{quote(own_id, safe='')}"
                facts = client.get(route)
            if facts["kind"] == "hosted":
                _confirm(f"Remove {facts['id']} from the config of {url}?", yes)
                client.post("config/apply", {"remove": [facts["id"]]})
                _report_removal(facts["id"], 0)
                continue
            _confirm(f"Remove {name}, and its downloads, from {url}?", yes)
            removed = client.delete(route)
            _report_removal(name, removed["freed"])
            if note := removed.get("note"):
                remark(*note.splitlines())
        return
    loaded = load_config(config, models_dir=models)
    found, master = [], own_master(config, models)
    for name in names:
        with _own_id(name, master) as own_id:
            found.append(find_model(loaded, own_id))
    for model in dict.fromkeys(found):
        if model.kind == "hosted":
            _confirm(f"Remove {model.id} from {loaded.file}?", yes)
            remove_hosted(model.id, config)
            _report_removal(model.id, 0)
            continue
        removal = plan_removal(loaded, model, needed_elsewhere)
        if not yes:
            remark(
                removal.config_file, *(f"{file} ({readable_size(n)})" for file, n in removal.sizes.items())
            )
        _confirm(f"Remove {model.id}, deleting the above?", yes)
        _report_removal(model.id, removal.carry_out())
        if removal.note:
            remark(*removal.note.splitlines())
        elif model.size and not removal.downloads:
            remark("Its weights stay: modelyard did not download them, or another model uses them.")


@app.command()
def search(
    words: Annotated[list[str], typer.Argument(metavar="WORDS...", help="Parts of a model's name.")],
    limit: Annotated[int, typer.Option(min=1, max=50, help="How many to show.")] = 10,
    as_json: JsonOption = False,
) -> None:
    """Find GGUF models on Hugging Face, each with the best quant that fits this machine."""
    from modelyard.local.weights.getting.search import search_hub

    found = search_hub(" ".join(words), limit)
    if as_json:
        print_json(list(map(asdict, found)))
    elif found:
        print_table(("PULL", "SIZE", "DOWNLOADS", "RUNS"), map(_found_row, found))
    else:
        remark("No GGUF model has those words in its name. Try fewer.")


@contextlib.contextmanager
def _own_id(name: str, gateway: ControlClient | None) -> Iterator[str]:
    """The ID to look up on this machine. On a master, `list` shows public IDs, which may mean other files."""
    records = []
    with contextlib.suppress(UserError):  # `list` then shows this machine's own IDs
        if gateway and gateway.get("nodes")["role"] == "master":
            records = gateway.get("models", brief=True)["data"]
    named = [it for it in records if (it.get("public_id") or it["local_id"]) == name]
    own = [it["local_id"] for it in named if it["source"] != "slave"]
    if own or not named:
        yield own[0] if own else name
        return
    node, its_id = named[0]["node_id"], named[0]["local_id"]
    elsewhere = UserError(f'"{name}" is on the node "{node}", as "{its_id}". Run this command there.')
    if any(it["local_id"] == name and it["source"] != "slave" for it in records):
        raise elsewhere
    try:
        yield name  # an alias may have it too
    except UserError:
        raise elsewhere from None


def _found_row(found: "SearchResult") -> tuple[str, ...]:
    place = {"gpu": "on the GPU", "split": "on the GPU and CPU", "cpu": "on the CPU", None: "too large"}
    runs = place[found.fits] + (" (gated)" if found.is_gated else "")
    return found.reference, readable_size(found.size), f"{found.downloads:,}", runs


def _confirm(question: str, is_confirmed: bool) -> None:
    if is_confirmed:
        return
    if not sys.stdin.isatty():
        raise UserError("Nothing was removed, as there is no terminal to ask in. Add --yes.")
    if not typer.confirm(printable(question), err=True):
        raise UserError("It was not removed.")


def _report_removal(name: str, freed: int) -> None:
    print(printable(f"Removed {name}" + (f", and freed {readable_size(freed)}." if freed else ".")))


def _lines(key: str, value: Any) -> list[str]:
    from modelyard.cli.models.model_table import ago

    if key == "size":
        return [readable_size(value)]
    if key == "modified":
        return [ago(value)]
    if key == "parameters":
        return [f"{value / 1e9:.1f}B" if value >= 1e9 else f"{value / 1e6:.0f}M"]
    if isinstance(value, dict):
        return [f"{name}: {json.dumps(each, ensure_ascii=False)}" for name, each in value.items()]
    return value if isinstance(value, list) else [str(value)]
