"""What `serve` prints once it is ready."""

import ipaddress
import json
from pathlib import Path

from modelyard.base.shell import shell_words
from modelyard.protocols.openai.chat.questions import capped, write_question
from modelyard.server.access.guard import OPEN_UP
from modelyard.server.access.lan import lan_addresses, lan_keys, lan_keys_file
from modelyard.server.access.owner_token import sign_in_link
from modelyard.server.service import Service


def welcome(service: Service, model: str | None = None) -> None:
    lines = []
    for listener in service.listeners:
        lines.append(f"Serving on {listener.url()}")
        if (
            not ipaddress.ip_address(listener.host).is_loopback
            and not listener.door.guard.serves_other_machines
        ):
            lines.append(f"  With no keys, other machines are refused. {OPEN_UP}")
    cluster = service.config.document.cluster
    if cluster.role != "standalone":
        lines.append(f'  This is {cluster.role} "{cluster.name}". Machines with its token need no key.')
    first = service.listeners[0]
    lines.append(f"Dashboard: {sign_in_link(first.url(), service.control.owner_token)}")
    if service.options.config_file is None and service.config.file is not None:
        lines.append(f"  Its edits are read from {service.config.file}")
    if service.options.config_file is None and Path("config.yaml").is_file():
        lines.append("config.yaml in this folder is not in use. To serve it, add --config config.yaml.")
    key = "YOUR_KEY" if first.door.guard.has_inference_keys else None
    if service.options.lan:
        key, admin_key = (settings.key.get_secret_value() for settings in lan_keys())
        lines += [
            f"  From a phone or another machine: {first.url(address)}/v1" for address in lan_addresses()
        ]
        lines.append(f"  From a container: {first.url('host.docker.internal')}/v1")
        lines += [f"  API key:   {key}", f"  Admin key: {admin_key}", f"  Both are kept in {lan_keys_file()}"]
    models = service.gateway.snapshot.models
    question = "What is the capital of France?"
    if model := model or next((each.name for each in models.listed("text")), None):
        chat = {"model": model, **write_question(None, question), **capped(64)}
        lines += ["Try it:", _curl_line(f"{first.url()}/v1/chat/completions", chat, key)]
    elif model := next((each.name for each in models.listed("embeddings")), None):
        lines += [
            "Try it:",
            _curl_line(f"{first.url()}/v1/embeddings", {"model": model, "input": question}, key),
        ]
    else:
        lines.append(
            "There are no chat models yet. Get one with `modelyard pull OWNER/REPO` or `modelyard add FILE`."
        )
    # One write, so that a log line cannot land in the middle of the command.
    print("\n".join([*lines, ""]), end="", flush=True)


def _curl_line(url: str, body: object, key: str | None) -> str:
    words = ["curl", url, "-H", "Content-Type: application/json"]
    if key:
        words += ["-H", f"Authorization: Bearer {key}"]
    words += ["-d", json.dumps(body)]
    return "  " + shell_words(*words)
