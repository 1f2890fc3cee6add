"""`modelyard prices`."""

from typing import Annotated

import typer

app = typer.Typer(name="prices", help="The table of providers' prices.", no_args_is_help=True)


@app.command()
def refresh(
    url: Annotated[
        str | None, typer.Option(help="A mirror of the genai-prices data file, in place of its own address.")
    ] = None,
) -> None:
    """Download current prices and context windows. Nothing else ever does."""
    from modelyard.config.prices.refreshing import refresh_table

    count = refresh_table(url)
    print(f"Saved the prices of {count:,} models. A running gateway uses them after a reload or a restart.")
