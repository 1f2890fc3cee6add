"""`modelyard kube`."""

from typing import Annotated

import typer

app = typer.Typer(name="kube", help="Run on Kubernetes.", no_args_is_help=True)

Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace", "-n", show_default="the context's, or the pod's", help="The namespace to work in."
    ),
]


@app.command()
def crds() -> None:
    """Print the definitions of IntelligentPool, IntelligentRoute and SemanticRouter."""
    from modelyard.base.yaml_output import to_yaml
    from modelyard.kube.definitions import definitions

    print("---\n".join(map(to_yaml, definitions())), end="")


@app.command()
def operator(
    namespace: Namespace = None,
    image: Annotated[
        str, typer.Option(envvar="MODELYARD_IMAGE", help="The container image for routers that name none.")
    ] = "modelyard:local",
) -> None:
    """Keep a gateway running for each SemanticRouter in a namespace."""
    import asyncio

    from modelyard.kube.operator.operating import operate
    from modelyard.telemetry.logs import start_logging

    start_logging()
    asyncio.run(operate(namespace, image))


@app.command()
def keys(
    name: Annotated[str, typer.Argument(help="The Secret's name.")], namespace: Namespace = None
) -> None:
    """Make a Secret with a random inference key and admin key, unless it exists."""
    import asyncio

    from modelyard.kube.api import connect
    from modelyard.kube.operator.keys import create_keys

    async def create() -> None:
        async with connect(namespace) as api:
            outcome = "was made" if await create_keys(api, name, {}) else "exists, and was left alone"
            print(f"The Secret {name} in {api.namespace} {outcome}.")

    asyncio.run(create())
