"""Image captioning and privacy: protect a photo's regions, caption it without the key, or cloak it.

The names here are the public interface. Each is imported on first use, so protecting a photo never loads torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from veilcap.support.errors import (
    Damaged,
    NewerFormat,
    NoRegions,
    NotProtected,
    UsageError,
    VeilcapError,
    VeilcapWarning,
    WrongKey,
)

if TYPE_CHECKING:
    from veilcap.commands.caption import caption
    from veilcap.commands.cloak import cloak
    from veilcap.commands.fetch import fetch
    from veilcap.commands.figures import figures
    from veilcap.commands.protect import detect, keygen, protect, recipient, reveal
    from veilcap.commands.publish import publish
    from veilcap.commands.run import run
    from veilcap.commands.score import score
    from veilcap.commands.train import train
    from veilcap.models.checkpoints import load_captioner
    from veilcap.regions.boxes import Box
    from veilcap.report.results import results

__all__ = [
    "Box", "Damaged", "NewerFormat", "NoRegions", "NotProtected", "UsageError", "VeilcapError", "VeilcapWarning",
    "WrongKey", "caption", "cloak", "detect", "fetch", "figures", "keygen", "load_captioner", "protect", "publish",
    "recipient", "results", "reveal", "run", "score", "train",
]  # fmt: skip
COMMANDS = {  # each module's, in the order of `veilcap --help`
    "commands.protect": ["keygen", "recipient", "detect", "protect", "reveal"],
    "commands.caption": ["caption"],
    "commands.cloak": ["cloak"],
    "commands.score": ["score"],
    "commands.run": ["run"],
    "commands.figures": ["figures"],
    "commands.train": ["train"],
    "commands.publish": ["publish"],
    "commands.fetch": ["fetch"],
}
_HOMES = COMMANDS | {
    "models.checkpoints": ["load_captioner"],
    "regions.boxes": ["Box"],
    "report.results": ["results"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
