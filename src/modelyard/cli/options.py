"""Options that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

if TYPE_CHECKING:
    from modelyard.config.schema.document import Document

USUAL_FILE = Path("config.yaml")

# For commands that need a config file. The others take `ConfigOption`, which is optional.
ConfigFile = Annotated[Path, typer.Option("--config", "-c", help="The YAML config file.")]
ConfigOption = Annotated[Path | None, typer.Option("--config", "-c", help="The YAML config file.")]
ModelsOption = Annotated[
    Path | None,
    typer.Option(help="Folder of .kcpps files, beside your own store.", show_default="./kcpps, if it exists"),
]
NodeOption = Annotated[str | None, typer.Option(help="On a cluster's master: the one machine to ask.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print everything as JSON.")]
HostOption = Annotated[str | None, typer.Option(help="Address to listen on.", show_default="127.0.0.1")]
PortOption = Annotated[
    int | None, typer.Option(min=0, max=65535, show_default="8080", help="Port to listen on.")
]
GatewayOption = Annotated[
    Literal["standalone", "extproc"], typer.Option(help="Who carries the traffic: modelyard, or Envoy.")
]
ExtprocAddressOption = Annotated[
    str | None,
    typer.Option(
        metavar="HOST:PORT", help="Where your own Envoy calls modelyard.", show_default="a private socket"
    ),
]
RemoteOption = Annotated[
    str | None,
    typer.Option("--url", envvar="MODELYARD_URL", help="Ask this gateway, not this machine's files."),
]


def load_document(config: Path | None, models: Path | None = None) -> "Document":
    from modelyard.config.load import load_config

    return load_config(config, models_dir=models).document


def given(**options: object) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
