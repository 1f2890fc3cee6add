"""What would go wrong if this machine served a config. No model is loaded, and no provider is called."""

from collections.abc import Iterator

from modelyard.base.problems import InvalidFile, UserError
from modelyard.cli.connect.master import own_master
from modelyard.cli.control_client import ControlClient
from modelyard.cli.doctor import Finding, access, models, nodes
from modelyard.server.options import ServeOptions


def check_up(options: ServeOptions) -> Iterator[tuple[str, list[Finding]]]:
    """Each subject with its findings. Blocks."""
    try:
        config = options.load()
    except InvalidFile as invalid:
        yield "Config", [(problem.severity, problem.located) for problem in invalid.problems]
        return
    except UserError as error:
        yield "Config", [("error", str(error))]
        return
    source = f"{config.file} is valid." if config.file else "There is no document, so the defaults apply."
    yield "Config", [("ok", source), *((each.severity, each.located) for each in config.warnings)]
    catalog = models.read_models(config)
    yield "Files", list(models.check_files(config, catalog))
    yield "Engines", list(models.check_engines(catalog))
    yield "Memory", list(models.check_memory(catalog))
    is_master = config.document.cluster.role == "master"
    if (
        master := ControlClient(None, config.file)
        if is_master
        else own_master(options.config_file, options.models_dir)
    ):
        yield "Nodes", list(nodes.check_nodes(master))
    yield "Ports", list(access.check_ports(config))
    yield "Keys", access.check_keys(config)
    yield "Storage", list(access.check_storage())
