"""Whether a master's nodes answer, and what is wrong with their models."""

from collections.abc import Iterator

from modelyard.base.problems import UserError
from modelyard.cli.control_client import ControlClient
from modelyard.cli.doctor import Finding


def check_nodes(master: ControlClient) -> Iterator[Finding]:
    try:
        machines = master.get("nodes", runtimes=True)["data"]
    except UserError as error:
        yield "warning", f"The nodes were not checked, since only the running master knows them. {error}"
        return
    for node in machines:
        name = node["node_id"] or node["node_url"]
        if node["problem"]:
            yield "error", f"{name}: {node['problem']}"
        if node["role"] == "master" or "status" not in node:
            continue
        broken, status = node["broken"], node["status"]
        yield "ok", f"{name} is up. Usable models: {node['models'] - len(broken)}."
        yield from (("error", f'{name}: Model "{model}": {fault}') for model, fault in broken.items())
        yield from (
            ("error", f"{name}: {it['model']} {it['kind']}: {it['message']}") for it in status["failures"]
        )
        yield from (("warning", f"{name}: {problem}") for problem in status["problems"])
