"""`caption`, for one photo and for files and folders. It never needs the key."""

import json
import warnings
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from veilcap.commands.flags import Beam, Device, ModelName, Photos, Recursive
from veilcap.photos import Source, list_photos
from veilcap.protection.folders import run
from veilcap.protection.protected import open_photo
from veilcap.support.errors import VeilcapWarning, check_limits
from veilcap.support.files import PathLike

if TYPE_CHECKING:  # torch is imported only once there is work for it
    from veilcap.attacks.victims import Victim
    from veilcap.models.captioner import Captioner

PHOTOS_AT_ONCE, BEAMS_AT_ONCE = 16, 256


def caption(
    photo: Source, model: "PathLike | Captioner" = "default", *, beam: int = 3, device: str = "auto"
) -> str:
    """One sentence about a plain or a protected photo.

    `model` is a shipped captioner's name, a checkpoint's folder, a model on the hub, or what `load_captioner` gave,
    which saves loading it at each call.
    """
    return victim_for(model, device, beam).read([open_photo(photo)], beam)[0]


def caption_command(
    photos: Photos,
    model: ModelName = "default",
    beam: Beam = 3,
    as_json: Annotated[bool, Option("--json", help="Print a list of files and captions.")] = False,
    device: Device = "auto",
    recursive: Recursive = False,
) -> None:
    """Describe plain or protected photos. It never needs the key."""
    files, captions = list(list_photos(photos, recursive)), []
    for file, said in _captions(files, victim_for(model, device, beam), beam):
        captions.append({"file": str(file), "caption": said})
        if not said:
            warnings.warn(
                f"{file}: the caption is empty; the model needs more training",
                VeilcapWarning,
                stacklevel=1,
            )
        if not as_json:
            print(f"{file}: {said}", flush=True)
    if as_json:
        print(json.dumps(captions))
    raise Exit(int(len(captions) < len(files)))


def victim_for(model: "PathLike | Captioner | Victim", device: str, beam: int) -> "Victim":
    check_limits(beam=beam)
    from veilcap.attacks.victims import load_victim

    return load_victim(model, device)


def _captions(files: list[Path], victim: "Victim", beam: int) -> Iterator[tuple[Path, str]]:
    """Of each photo that can be read, a batch at a time, so that memory does not grow with the folder."""
    from veilcap.attacks.victims import OwnVictim
    from veilcap.models.decoding import describe
    from veilcap.models.encoder import photo_image, stacked

    def read(file: Path) -> Any:
        photo = open_photo(file)
        return (
            photo_image(photo, victim.size)
            if isinstance(victim, OwnVictim)
            else victim.read([photo], beam)[0]
        )

    outcomes = run({file: partial(read, file) for file in files}, "caption")
    done = ((each.photo, each.value) for each in outcomes if each.value is not None)
    if not isinstance(victim, OwnVictim):
        yield from done
        return
    while images := dict(islice(done, min(PHOTOS_AT_ONCE, max(BEAMS_AT_ONCE // beam, 1)))):
        yield from zip(
            images, describe(victim.captioner, stacked([*images.values()]), beam), strict=True
        )
