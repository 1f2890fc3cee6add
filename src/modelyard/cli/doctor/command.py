"""`modelyard doctor`."""

import typer

from modelyard.cli.options import ConfigOption, ModelsOption
from modelyard.cli.output import printable

app = typer.Typer()

_COLORS = {"ok": "green", "warning": "yellow", "error": "red"}


@app.command()
def doctor(config: ConfigOption = None, models: ModelsOption = None) -> None:
    """Check the config, engines, files, memory, ports and keys, and say what to do."""
    from modelyard.cli.doctor.checks import check_up
    from modelyard.server.options import ServeOptions

    counts = dict.fromkeys(_COLORS, 0)
    for subject, findings in check_up(ServeOptions(config, models_dir=models)):
        typer.secho(subject, bold=True)
        for verdict, text in findings:
            counts[verdict] += 1
            typer.echo(f"  {typer.style(verdict.ljust(7), fg=_COLORS[verdict])}  {printable(text)}")
    faults = [
        f"{count} {kind}{'s' * (count > 1)}" for kind, count in counts.items() if count and kind != "ok"
    ]
    typer.echo(f"\nFound {' and '.join(faults)}." if faults else "\nAll is well.")
    raise typer.Exit(1 if counts["error"] else 0)
