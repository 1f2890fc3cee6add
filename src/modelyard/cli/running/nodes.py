"""`modelyard nodes`: a cluster's machines, and the files that make one."""

import json
import re
import secrets
from pathlib import Path
from typing import Annotated, Any

import typer

from modelyard.base.hosts import bracketed
from modelyard.base.problems import UserError
from modelyard.cli.control_client import ControlClient, UrlOption
from modelyard.cli.options import ConfigOption, JsonOption
from modelyard.cli.output import print_json, print_table, printable

app = typer.Typer(name="nodes")

_USUAL_PORT = 8080
_CERTIFICATE, _KEY = "cert.pem", "key.pem"
_MOST_LOADED_SHOWN = 4


@app.callback(invoke_without_command=True)
def nodes(
    context: typer.Context,
    models: Annotated[bool, typer.Option("--models", help="Show each machine's models.")] = False,
    as_json: JsonOption = False,
    url: UrlOption = None,
    config: ConfigOption = None,
) -> None:
    """Show a cluster's machines, or set one up."""
    if context.invoked_subcommand:
        return
    listed = ControlClient(url, config).get("models" if models else "nodes")["data"]
    if as_json:
        print_json(listed)
    elif models:
        print_table(("MODEL", "NODE", "LOCAL ID", "FAMILY", "STATE"), sorted(map(_model_row, listed)))
    elif not listed:
        print("This gateway is not part of a cluster. `modelyard nodes init` sets one up.")
    else:
        header = ("NODE", "ROLE", "URL", "STATE", "MODELS", "REQUESTS", "LOADED")
        print_table(header, map(_node_row, listed))
        if problems := [
            f"{it['node_id'] or it['node_url']}: {it['problem']}" for it in listed if it["problem"]
        ]:
            print("", *map(printable, problems), sep="\n")


@app.command()
def init(
    master: Annotated[str, typer.Argument(help="The master as the others reach it: [https://]HOST[:PORT].")],
    slaves: Annotated[list[str], typer.Argument(help="Each other machine, as the master reaches it.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")] = Path(),
) -> None:
    """Write a document for each machine, with a new token."""
    from modelyard.base.files import write_atomically

    master_url, *slave_urls = urls = [_url(address) for address in (master, *slaves)]
    token = f"my-cluster-{secrets.token_urlsafe(32)}"
    documents = {"master": _document("master", "master", master_url, token, slave_urls=slave_urls)}
    for url in slave_urls:
        address = url.partition("://")[2].removesuffix(f":{_USUAL_PORT}")
        name = re.sub(r"[^\w.-]+", "-", address).strip("-")
        documents[f"node-{name}"] = _document("slave", name, url, token, master_url=master_url)
    if master_url in slave_urls or len(documents) < len(urls):
        raise UserError("A machine is named twice. Give each its own host or port.")
    files = {output / f"{stem}.yaml": text for stem, text in documents.items()}
    if taken := next(filter(Path.exists, files), None):
        raise UserError(f"{taken} exists. Move it away, or choose another folder with --output.")
    for (file, text), url in zip(files.items(), urls, strict=True):
        write_atomically(file, text.encode(), private=True)
        first = f"put its {_CERTIFICATE} and {_KEY} beside that file, and " if url.startswith("https") else ""
        print(f"Wrote {file}. On {url}, {first}run: modelyard serve -c {file.name}")
    if any(url.startswith("https") for url in urls):
        print("If a private authority signed the certificates, name it in SSL_CERT_FILE on every machine.")
    if any(url.startswith("http:") and not _is_loopback(url) for url in urls):
        print("Over http://, the token and prompts travel in the clear. For TLS, write https://HOST.")


def _url(address: str) -> str:
    from modelyard.config.schema.cluster import node_address

    try:
        origin, path = node_address(address)
    except ValueError as error:
        raise UserError(f"A machine's address cannot be used: {error}. Write HOST or HOST:PORT.") from None
    if path:
        raise UserError("A machine's address has no path. Write HOST or HOST:PORT, after https:// for TLS.")
    port = origin.port if re.search(r":\d+/?$", address) else _USUAL_PORT
    return f"{'https' if origin.is_tls else 'http'}://{bracketed(origin.host)}:{port}"


def _is_loopback(url: str) -> bool:
    return re.fullmatch(r"https?://(localhost|\[::1\]|127[\d.]+):\d+", url) is not None


def _document(role: str, name: str, url: str, token: str, **others: object) -> str:
    host, _, port = url.partition("://")[2].rpartition(":")
    bind = host if _is_loopback(url) else "[::]" if ":" in host else "0.0.0.0"
    listening = ["server:", f'  bind: "{bind}:{port}"']
    if url.startswith("https"):
        tls = f"{{cert_file: {_CERTIFICATE}, key_file: {_KEY}}}"
        listening = [
            "listeners:",
            f'  - {{name: https, address: "{bind.strip("[]")}", port: {port}, tls: {tls}}}',
        ]
    settings = {"role": role, "node_id": name, "public_url": url, **others, "token": token}
    lines = [
        "# Keep this file private: the token lets its holder use every node.",
        *listening,
        "cluster:",
        *(f"  {key}: {json.dumps(value)}" for key, value in settings.items()),
    ]
    return "\n".join([*lines, ""])


def _node_row(node: dict[str, Any]) -> tuple[object, ...]:
    loaded = node["loaded"][:_MOST_LOADED_SHOWN] + ["..."] * (len(node["loaded"]) > _MOST_LOADED_SHOWN)
    state = "up" if node["available"] else "down"
    return (
        *(node["node_id"] or "?", node["role"], node["node_url"] or "-", state),
        *(node["models"], node["requests"], ", ".join(loaded) or "-"),
    )


def _model_row(record: dict[str, Any]) -> tuple[str, ...]:
    name = record.get("public_id")
    state = "unavailable" if not record["available"] else record["state"] if name else "hashing"
    if record.get("problem"):
        state = "broken"
    return name or "-", record.get("node_id", "-"), record["local_id"], record["backend_mode"], state
