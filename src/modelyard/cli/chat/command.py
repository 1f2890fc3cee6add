"""`modelyard run` and `stop`."""

from typing import Annotated

import typer

from modelyard.base.problems import UserError
from modelyard.cli.connect.address import read_address
from modelyard.cli.control_client import UrlOption

app = typer.Typer()


@app.command()
def run(
    model: Annotated[str, typer.Argument(help="A model's name, or one to pull.", show_default=False)],
    prompt: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="PROMPT", help="Print the answer to this prompt, and exit.", show_default=False
        ),
    ] = None,
    system: Annotated[str | None, typer.Option(metavar="TEXT", help="The system prompt.")] = None,
    speed: Annotated[bool, typer.Option("--speed", "--verbose", help="Show each answer's speed.")] = False,
    url: UrlOption = None,
) -> None:
    """Chat with a model. It is pulled, and a gateway is started, if need be."""
    from modelyard.cli.chat.run import run as chat

    chat(model, prompt or (), url, system, speed)


@app.command()
def stop(url: UrlOption = None) -> None:
    """End the gateway that run or launch started in the background."""
    from modelyard.cli.connect.background import stop_gateway
    from modelyard.cli.connect.client import GatewayClient

    address = read_address(url)
    if address.is_local and stop_gateway(address):
        print(f"Stopped the gateway at {address.url}.")
    elif GatewayClient(address).is_ready():
        raise UserError(
            f"The gateway at {address.url} was not started by `modelyard run` or `launch`. "
            "Press Ctrl+C where it runs, or use `modelyard service uninstall` if it is a service."
        )
    else:
        print(f"No gateway is running at {address.url}.")
