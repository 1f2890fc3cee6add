"""`modelyard serve`."""

import os
import sys
from functools import partial
from typing import Annotated

import typer

from modelyard.base.problems import UserError
from modelyard.cli.models.engines import install_if_no_engine
from modelyard.cli.models.weights import ContextOption, pull_into
from modelyard.cli.options import (
    ConfigOption,
    ExtprocAddressOption,
    GatewayOption,
    HostOption,
    ModelsOption,
    PortOption,
    load_document,
)

app = typer.Typer()

LanOption = Annotated[bool, typer.Option("--lan", help="Serve other machines, with keys made for you.")]


@app.command()
def serve(
    config: ConfigOption = None,
    host: HostOption = None,
    port: PortOption = None,
    models: ModelsOption = None,
    lan: LanOption = False,
    pull: Annotated[
        list[str] | None,
        typer.Option(metavar="OWNER/REPO[:QUANT]", help="First get this model, and an engine if need be."),
    ] = None,
    context: ContextOption = None,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes that share the listeners.")] = 1,
    gateway: GatewayOption = "standalone",
    no_envoy: Annotated[
        bool, typer.Option("--no-envoy", help="With extproc: you run Envoy yourself.")
    ] = False,
    extproc_address: ExtprocAddressOption = None,
) -> None:
    """Serve local and remote models through one address."""
    from modelyard.cli.running.welcome import welcome
    from modelyard.server.freed_memory import keep_freed_memory
    from modelyard.server.options import ServeOptions
    from modelyard.server.process import serve as run
    from modelyard.server.service import Service
    from modelyard.telemetry.logs import start_logging

    if gateway == "standalone" and (no_envoy or extproc_address):
        raise UserError(
            "--no-envoy and --extproc-address are for serving behind Envoy. Add --gateway extproc."
        )
    if context and not pull:
        raise UserError('--context is for a model given with --pull. Set "contextsize" in any other .kcpps.')
    keep_freed_memory()
    chat_model = None
    if pull:
        document = load_document(config, models)
        pulled = [pull_into(document, reference, context=context) for reference in pull]
        install_if_no_engine(document)
        if any(added.is_new for added in pulled) and sys.platform != "win32":
            # Restart the process, or the converter's 130 MB of imports would stay resident while serving.
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
        chat_model = next((added.id for added in pulled if added.kind == "chat"), None)
    start_logging()
    options = ServeOptions(config, host, port, models, lan, gateway)
    if workers > 1:
        from modelyard.server.workers.owner import Owner

        run(Owner(options, workers).service, partial(welcome, model=chat_model))
    elif gateway == "extproc":
        from modelyard.cli.running.envoy import serve_behind_envoy

        serve_behind_envoy(options, extproc_address, partial(welcome, model=chat_model), no_envoy=no_envoy)
    else:
        run(Service(options), partial(welcome, model=chat_model))
