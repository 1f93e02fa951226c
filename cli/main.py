"""The `playcast` program. Commands import what they need when run, so that it starts quickly."""

import sys

import typer

from playcast.cli import options, scoring, simulate
from playcast.telemetry.errors import PlaycastError

app = typer.Typer(
    help="Churn and lifetime-value scores for free-to-play games.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

app.command()(simulate.simulate)
app.command()(scoring.features)
app.command()(scoring.score)


def main() -> None:
    try:
        app(prog_name="playcast")
    except (PlaycastError, OSError) as error:
        options.note(f"Error: {error}")
        sys.exit(1)
