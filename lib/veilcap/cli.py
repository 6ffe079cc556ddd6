"""The `veilcap` command. Each of its commands stands beside the function that it calls, as `NAME_command`."""

import io
import sys
from importlib import import_module
from itertools import pairwise

import typer

from veilcap import COMMANDS
from veilcap.support.errors import UsageError, VeilcapError
from veilcap.support.progress import speak


def _application(called: str = "") -> typer.Typer:
    """With a command's name, only that command's module is imported."""
    app = typer.Typer(
        help="Image captioning and privacy: protect a photo's regions, caption it without the key, or cloak it.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,  # they can print local variables, a key among them
        rich_markup_mode=None,
    )
    app.callback()(lambda: None)  # or an application of one command would take no name for it
    homes = {module: names for module, names in COMMANDS.items() if called in names}
    for module, names in (homes or COMMANDS).items():
        for name in names:
            app.command(name)(getattr(import_module(f"veilcap.{module}"), f"{name}_command"))
    return app


def main() -> None:
    """Exit with 0 if all was done, 1 if an input failed or a goal was missed, and 2 for a wrong call."""
    speak()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(
            errors="backslashreplace"
        )  # as standard error does with what it cannot encode
    words = sys.argv[1:]
    if words[:1] == [
        "protect"
    ]:  # the folder after its --preview may be left out, and typer has no such options
        words = [
            f"{a}=" if a == "--preview" and b.startswith("-") else a
            for a, b in pairwise([*words, "-"])
        ]
    try:
        _application(*words[:1])(words, prog_name="veilcap")
    except (VeilcapError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
