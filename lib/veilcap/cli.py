"""The `veilcap` command. Each command stands beside the function it calls, as `NAME_command`."""

import io
import sys
from importlib import import_module
from itertools import pairwise

import typer

from veilcap import COMMANDS
from veilcap.support.errors import UsageError, VeilcapError
from veilcap.support.garbage import collect_less_often
from veilcap.support.progress import speak

HELP = (
    "Image captioning and privacy: protect a photo's regions, caption it without the key, "
    "or cloak it."
)


def main() -> None:
    """Exit with 0 if all was done, 1 if an input or a goal failed, and 2 for a wrong call."""
    speak()
    collect_less_often()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as standard error does already
    words = sys.argv[1:]
    called = words[0] if words else ""
    if called == "protect":
        words = _with_preview_filled(words)
    try:
        _application(called)(words, prog_name="veilcap")
    except (VeilcapError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)


def _application(called: str = "") -> typer.Typer:
    """With a command's name, only that command's module is imported."""
    app = typer.Typer(
        help=HELP,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,  # they can print local variables, a key among them
        rich_markup_mode=None,
    )
    app.callback()(lambda: None)  # or an application of one command would take no name for it
    for name in [called] if called in COMMANDS else COMMANDS:
        module = import_module(f"veilcap.commands.{name}")
        app.command(name)(getattr(module, f"{name}_command"))
    return app


def _with_preview_filled(words: list[str]) -> list[str]:
    """The folder after `--preview` may be left out. typer has no such options, so it gets ""."""
    filled = []
    for word, following in pairwise([*words, "-"]):
        is_bare = word == "--preview" and following.startswith("-")
        filled.append("--preview=" if is_bare else word)
    return filled
