"""`modelyard dashboard`."""

from typing import Annotated

import typer

from modelyard.base.problems import UserError
from modelyard.cli.control_client import ControlClient, UrlOption
from modelyard.cli.options import ConfigOption

app = typer.Typer()


@app.command()
def dashboard(
    token: Annotated[
        bool, typer.Option("--token", help="Print only the owner's token, for scripts.")
    ] = False,
    url: UrlOption = None,
    config: ConfigOption = None,
) -> None:
    """Print a link that signs in to the dashboard of this machine's gateway."""
    from modelyard.server.access.owner_token import sign_in_link, token_file

    client = ControlClient(url, config)
    found = client.owner_token()
    if found is None:
        raise UserError(
            f"The gateway at {client.url} does not use the token in {token_file()}. Run this on its machine, "
            "as its user, with its MODELYARD_HOME and its own address. "
            f"Or sign in with an admin key at {client.url}/dashboard/"
        )
    print(found if token else sign_in_link(client.url, found))
