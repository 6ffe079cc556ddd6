"""The detectors by name. Each is imported when it is first asked for."""

import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from veilcap.photos import Photo
from veilcap.regions.given import BoxLike, as_box
from veilcap.regions.boxes import Box, union
from veilcap.support.errors import UsageError, VeilcapWarning

KINDS = ("faces", "text", "people")
PERSON_GROWTH = 1.1  # DETR's boxes cut off fingers and hair


def ready(kinds: str | Iterable[str]) -> tuple[str, ...]:
    """Check "faces,text" or ["faces", "text"], and give each kind once."""
    parts = [kinds] if isinstance(kinds, str) else kinds
    asked = {kind.strip().lower() for part in parts for kind in part.split(",")}
    if unknown := sorted(asked - set(KINDS)):
        raise UsageError(f"cannot find {unknown[0]!r}: choose among {', '.join(KINDS)}")
    if "faces" in asked:  # fetched now, it is fetched once, and its absence is one error
        from veilcap.regions.yunet import model_file

        model_file()
    return tuple(kind for kind in KINDS if kind in asked)


class Search:
    """What to find, how eagerly (from 0 to 1), and the boxes to `keep` clear."""

    def __init__(
        self, kinds: str | Iterable[str], sensitivity: float = 0.5, keep: Iterable[BoxLike] = ()
    ) -> None:
        if not isinstance(sensitivity, int | float) or not 0 <= sensitivity <= 1:
            raise UsageError(f"the sensitivity is {sensitivity!r}, and must be from 0 to 1")
        self.kinds, self.sensitivity, self.keep = (
            ready(kinds),
            sensitivity,
            list(map(as_box, keep or ())),
        )

    def boxes(self, photo: Photo, given: Sequence[Box] = ()) -> list[Box]:
        """Those given, and those found as any viewer shows the photo: on white, without its alpha, or on black."""
        boxes = find(photo.rgb, self.kinds, self.sensitivity) if self.kinds else []
        if self.kinds and (photo.pixels[..., 3:] < 255).any():
            for view in (photo.pixels[..., :3].copy(), photo.on("black")):
                covered = union(boxes, *photo.size)
                boxes += [
                    box
                    for box in find(view, self.kinds, self.sensitivity)
                    if covered[box.slices].mean() < 0.9
                ]
        boxes = [*given, *boxes]
        if any(box.without(clear) != [box] for box in given for clear in self.keep):
            warnings.warn(
                "--keep leaves all or part of a given box clear", VeilcapWarning, stacklevel=2
            )
        for clear in self.keep:
            boxes = [part for box in boxes for part in box.without(clear)]
        return boxes


def find(
    rgb: np.ndarray, kinds: str | Iterable[str] = ("faces",), sensitivity: float = 0.5
) -> list[Box]:
    """The boxes that `protect` uses on this (H, W, 3) uint8 photo: with their margins, and inside the photo."""
    kinds, boxes = ready(kinds), []
    if "faces" in kinds:
        from veilcap.regions.faces import find_faces

        boxes += find_faces(rgb, sensitivity)
    if "text" in kinds:
        from veilcap.regions.text import find_text

        boxes += find_text(rgb)
    if "people" in kinds:
        from veilcap.regions.people import find_people

        boxes += [box.grown(PERSON_GROWTH) for box in find_people(rgb)]
    return [inside for box in boxes if (inside := box.clipped(rgb.shape[1], rgb.shape[0]))]
