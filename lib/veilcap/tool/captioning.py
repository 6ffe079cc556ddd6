"""`caption`, for one photo and for files and folders. It never needs the key."""

import json
import warnings
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer
from torch import Tensor
from typer import Option

from veilcap.attacks.victims import OwnVictim, Victim, load_victim
from veilcap.errors import VeilcapWarning
from veilcap.files import PathLike, Paths
from veilcap.models.captioner import Captioner
from veilcap.models.decoding import describe
from veilcap.models.encoder import photo_image, stacked
from veilcap.photos import Source, list_photos
from veilcap.tool.batch import Outcome, run
from veilcap.tool.flags import Beam, Device, ModelName, Photos
from veilcap.tool.formats.protected import open_photo

Model = PathLike | Captioner
PHOTOS_AT_ONCE = 16


def caption(photo: Source, model: Model = "default", *, beam: int = 3, device: str = "auto") -> str:
    """One sentence about a plain or a protected photo.

    `model` is a shipped captioner's name, a checkpoint's folder, a model on the hub, or what `load_captioner` gave,
    which saves loading it at each call.
    """
    return load_victim(model, device).read([open_photo(photo)], beam)[0]


def caption_command(
    photos: Photos,
    model: ModelName = "default",
    beam: Beam = 3,
    as_json: Annotated[bool, Option("--json", help="Print a list of files and captions.")] = False,
    device: Device = "auto",
) -> None:
    """Describe plain or protected photos. It never needs the key."""
    captions, failed = [], False
    for outcome in caption_files(photos, model, beam=beam, device=device):
        if outcome.value is None:
            failed = True
        elif as_json:
            captions.append({"file": str(outcome.photo), "caption": outcome.value})
        else:
            typer.echo(f"{typer.format_filename(outcome.photo)}: {outcome.value}")
    if as_json:
        typer.echo(json.dumps(captions))
    raise typer.Exit(int(failed))


def caption_files(
    photos: Paths,
    model: Model = "default",
    *,
    beam: int = 3,
    device: str = "auto",
) -> Iterator[Outcome[str]]:
    """`caption` on each photo, a batch at a time, so that memory does not grow with the folder."""
    files, victim = list_photos(photos), load_victim(model, device)
    if not isinstance(victim, OwnVictim):
        yield from run({file: partial(_read_file, victim, file, beam) for file in files}, "caption")
        return
    images = run({file: partial(_image, file, victim.size) for file in files}, "caption")
    while batch := list(islice(images, PHOTOS_AT_ONCE)):
        read = [outcome.value for outcome in batch if outcome.value is not None]
        captions = iter(describe(victim.captioner, stacked(read), beam) if read else ())
        for each in batch:
            said = None if each.value is None else next(captions)
            if said == "":
                warnings.warn(f"{each.photo}: the caption is empty; the model needs more training", VeilcapWarning, 2)
            yield Outcome(each.photo, said, each.error, each.warnings)


def _read_file(victim: Victim, file: Path, beam: int) -> str:
    return victim.read([open_photo(file)], beam)[0]


def _image(file: Path, size: int) -> Tensor:
    return photo_image(open_photo(file), size)
