"""`modelyard serve --gateway extproc`."""

import os
from collections.abc import Callable
from importlib.util import find_spec

from modelyard.base.problems import UserError
from modelyard.config.load import load_config
from modelyard.server.options import ServeOptions
from modelyard.server.process import serve
from modelyard.server.service import Service


def serve_behind_envoy(
    options: ServeOptions, address: str | None, welcome: Callable[[Service], None], *, no_envoy: bool
) -> None:
    if find_spec("grpc") is None:
        raise UserError('Serving behind Envoy needs gRPC. Install modelyard again, as ".[envoy]".')
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # it would log every engine that is started
    from modelyard.envoy.service import EnvoyFront

    runs_envoy = not (no_envoy or address) and _names_a_listener(options)
    front = EnvoyFront(options, runs_envoy=runs_envoy, address=address)

    def wait_for_envoy(_: Service) -> None:
        print(
            f"Waiting for your Envoy on {address or front.wiring.processor.host}\n"
            "  `modelyard config envoy`, given the same options, prints its configuration.",
            flush=True,
        )

    serve(front.service, welcome if runs_envoy else wait_for_envoy)


def _names_a_listener(options: ServeOptions) -> bool:
    if options.host or options.port is not None or options.lan:
        return True
    config = load_config(options.config_file, models_dir=options.models_dir, gateway=options.gateway)
    return bool(config.document.listeners)
