"""Image captioning and privacy: protect a photo's regions, caption it without the key, or cloak it.

The names here are the public interface. Each is imported on first use, so protecting a photo never loads torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from veilcap.errors import (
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
    from veilcap.models.checkpoints import load_captioner
    from veilcap.regions.boxes import Box
    from veilcap.studies.tidy import results
    from veilcap.tool.captioning import caption
    from veilcap.tool.cloaking import cloak
    from veilcap.tool.drawing import figures
    from veilcap.tool.protecting import detect, keygen, protect, recipient, reveal
    from veilcap.tool.running import run
    from veilcap.tool.scoring import score
    from veilcap.tool.studying import fetch, publish, train

__all__ = [
    "Box", "Damaged", "NewerFormat", "NoRegions", "NotProtected", "UsageError", "VeilcapError", "VeilcapWarning",
    "WrongKey", "caption", "cloak", "detect", "fetch", "figures", "keygen", "load_captioner", "protect", "publish",
    "recipient", "results", "reveal", "run", "score", "train",
]  # fmt: skip
COMMANDS = {  # each module's, in the order of `veilcap --help`
    "tool.protecting": ["keygen", "recipient", "detect", "protect", "reveal"],
    "tool.captioning": ["caption"],
    "tool.cloaking": ["cloak"],
    "tool.scoring": ["score"],
    "tool.running": ["run"],
    "tool.drawing": ["figures"],
    "tool.studying": ["train", "publish", "fetch"],
}
_HOMES = COMMANDS | {"models.checkpoints": ["load_captioner"], "regions.boxes": ["Box"], "studies.tidy": ["results"]}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
