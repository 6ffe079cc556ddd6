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
    from veilcap.verbs.captioning import caption
    from veilcap.verbs.cloaking import cloak
    from veilcap.verbs.drawing import figures
    from veilcap.verbs.protecting import detect, keygen, protect, reveal
    from veilcap.verbs.running import run
    from veilcap.verbs.scoring import score
    from veilcap.verbs.studying import fetch, publish, train

__all__ = [
    "Box", "Damaged", "NewerFormat", "NoRegions", "NotProtected", "UsageError", "VeilcapError", "VeilcapWarning",
    "WrongKey", "caption", "cloak", "detect", "fetch", "figures", "keygen", "load_captioner", "protect", "publish",
    "reveal", "run", "score", "train",
]  # fmt: skip
_HOMES = {
    "models.checkpoints": ["load_captioner"],
    "regions.boxes": ["Box"],
    "verbs.captioning": ["caption"],
    "verbs.cloaking": ["cloak"],
    "verbs.drawing": ["figures"],
    "verbs.protecting": ["detect", "keygen", "protect", "reveal"],
    "verbs.running": ["run"],
    "verbs.scoring": ["score"],
    "verbs.studying": ["fetch", "publish", "train"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
