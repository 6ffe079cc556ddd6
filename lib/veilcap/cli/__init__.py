"""The `veilcap` command. Each module here adds one group of commands, and imports its verbs only when one runs."""

import sys

import typer

from veilcap.errors import UsageError, VeilcapError
from veilcap.progress import speak


def _application() -> typer.Typer:
    from veilcap.cli import captioning, protecting, running, scoring, studying

    app = typer.Typer(
        help="Image captioning and privacy: protect a photo's regions, caption it without the key, or cloak it.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,  # they can print local variables, a key among them
        rich_markup_mode=None,
    )
    for group in (protecting, captioning, scoring, running, studying):
        for command in group.COMMANDS:
            app.command()(command)
    return app


def main() -> None:
    """Exit with 0 if all was done, 1 if an input failed or a goal was missed, and 2 for a wrong call."""
    speak()
    try:
        _application()(prog_name="veilcap")
    except (VeilcapError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
