"""`playcast demo`."""

import sys
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def demo(
    stay: Annotated[
        bool | None,
        typer.Option(help="Serve the live page until Ctrl-C. By default, only on a terminal."),
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="For the live page; 0 is any free one.")
    ] = None,
) -> None:
    """Simulate a game, train on its past and stream the scores of the rest, with no servers."""
    from playcast.cli.demo_game import play

    play(port, sys.stdin.isatty() and sys.stdout.isatty() if stay is None else stay)
