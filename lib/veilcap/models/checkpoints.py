"""Building, saving and loading captioners. A checkpoint is a folder of safetensors and JSON: never a pickle."""

import json
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from veilcap.data.vocabulary import MARKS, Vocabulary
from veilcap.models.captioner import Captioner
from veilcap.models.recurrent import FC, Att2in, ShowAttendTell
from veilcap.models.settings import ModelSettings
from veilcap.models.transformer import Transformer
from veilcap.support.devices import pick_device
from veilcap.support.errors import UsageError, VeilcapError, VeilcapWarning, check_format
from veilcap.support.files import PathLike, write_bytes, write_json
from veilcap.support.plugins import is_own, resolve

FORMAT = 2  # a new setting or choice raises it, so that an older release says why it cannot load the checkpoint
CONFIG, WEIGHTS = "config.json", "model.safetensors"
SHIPPED = Path(__file__).parent / "shipped"
CAPTIONERS: dict[str, type[Captioner]] = {
    "transformer": Transformer,
    "sat": ShowAttendTell,
    "fc": FC,
    "att2in": Att2in,
}


def shipped_names() -> list[str]:
    return sorted(config.parent.name for config in SHIPPED.glob(f"*/{CONFIG}"))


def build_captioner(settings: ModelSettings, vocabulary: Vocabulary) -> Captioner:
    kind = (
        resolve(settings.captioner)
        if is_own(settings.captioner)
        else CAPTIONERS.get(settings.captioner)
    )
    if not (isinstance(kind, type) and issubclass(kind, Captioner)):
        raise UsageError(
            f"the captioner {settings.captioner!r} is not one of {', '.join(CAPTIONERS)}, nor a subclass of Captioner"
        )
    return kind(settings, vocabulary)


def learned_state(model: Captioner) -> dict[str, Tensor]:
    """The model's tensors without a frozen backbone's, which come from the hub."""
    state = model.state_dict()
    return {
        name: state[name]
        for name in state
        if not (model.encoder.frozen and name.startswith("encoder."))
    }


def save_captioner(model: Captioner, folder: Path, origin: dict[str, Any] | None = None) -> None:
    """Half precision, except where that would overflow. `origin` says what trained it."""
    tensors = {}
    for name, tensor in learned_state(model).items():
        fits = tensor.is_floating_point() and bool(tensor.half().isfinite().all())
        tensors[name] = tensor.to(
            "cpu", torch.half if fits else tensor.dtype, copy=True
        ).contiguous()
    write_bytes(folder / WEIGHTS, save(tensors))
    words = model.vocabulary.words[len(MARKS) :]
    config = {
        "format": FORMAT,
        "settings": asdict(model.settings),
        "origin": origin,
        "vocabulary": " ".join(words),
    }
    write_json(folder / CONFIG, config)


def read_config(folder: Path) -> dict[str, Any]:
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        check_format(folder, config["format"], FORMAT)
    except FileNotFoundError:
        raise VeilcapError(f"{folder}: not a checkpoint, as it has no {CONFIG}") from None
    except (ValueError, KeyError, TypeError):
        raise VeilcapError(f"{folder / CONFIG}: damaged, or not a veilcap checkpoint's") from None
    return config


def load_captioner(model: PathLike = "default", device: str | torch.device = "auto") -> Captioner:
    """A shipped captioner by its name, or a checkpoint by its folder, in evaluation mode."""
    folder = SHIPPED / model if model in shipped_names() else Path(model)
    if folder != Path(model) and (Path(model) / CONFIG).is_file():
        message = f"{model} names the shipped captioner; for the checkpoint in the folder of that name, write ./{model}"
        warnings.warn(message, VeilcapWarning, stacklevel=2)
    if not folder.is_dir():
        raise UsageError(
            f"{model}: not a folder, nor a shipped captioner ({', '.join(shipped_names())})"
        )
    device, config = pick_device(device), read_config(folder)
    try:
        settings, vocabulary = (
            ModelSettings(**config["settings"]),
            Vocabulary(config["vocabulary"].split()),
        )
    except (KeyError, TypeError, AttributeError, UsageError) as error:
        raise VeilcapError(f"{folder / CONFIG}: damaged, or a part is missing ({error})") from error
    captioner = build_captioner(settings, vocabulary)
    try:
        tensors = load_file(folder / WEIGHTS)
    except (OSError, SafetensorError) as error:
        raise VeilcapError(f"{folder / WEIGHTS}: missing or damaged ({error})") from error
    if {n: t.shape for n, t in tensors.items()} != {
        n: t.shape for n, t in learned_state(captioner).items()
    }:
        raise VeilcapError(
            f"{folder / WEIGHTS}: these weights do not fit the model that {CONFIG} describes"
        )
    captioner.load_state_dict(tensors, strict=False)
    return captioner.to(device).eval()
