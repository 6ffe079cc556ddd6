"""The regions of one photo: what the detectors find, with a person's corrections."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from veilcap.photos import Photo
from veilcap.regions import detectors
from veilcap.regions.boxes import Box, union
from veilcap.regions.corrections import SAME_BOX, Corrections, keeping_clear
from veilcap.regions.given import BoxLike, as_boxes
from veilcap.support.errors import UsageError, VeilcapWarning
from veilcap.support.limits import Share
from veilcap.support.settings import check_settings

Kinds = str | Iterable[str]  # "faces,text", or ["faces", "text"]
NO_FACES = "none"
COVERED = 0.9  # the share of a box that lies in others, from which it adds nothing
GRAZED = 0.1  # the share below which an overlap is not worth a mention


@dataclass(frozen=True)
class Search:
    """What to find, and how eagerly."""

    kinds: tuple[str, ...]
    sensitivity: Share = 0.5

    def __post_init__(self) -> None:
        check_settings(self)

    @classmethod
    def of(cls, find: Kinds, sensitivity: float, also_faces: bool) -> "Search":
        """With `also_faces`, faces are searched whatever else is named, unless that is "none"."""
        text = find if isinstance(find, str) else ",".join(find)
        names = {name.strip().lower() for name in text.split(",")} - {""}
        if also_faces and NO_FACES not in names:
            names.add("faces")
        return cls(detectors.ready(names - {NO_FACES}), sensitivity)

    def find(self, photo: Photo) -> list[Box]:
        """Viewers show a transparent photo on white, without its alpha or on black: search all."""
        if not self.kinds:
            return []
        boxes = detectors.find(photo.rgb, self.kinds, self.sensitivity)
        if (photo.pixels[..., 3:] < 255).any():
            for view in (photo.pixels[..., :3].copy(), photo.on("black")):
                covered = union(boxes, *photo.size)
                found = detectors.find(view, self.kinds, self.sensitivity)
                boxes += [box for box in found if covered[box.slices].mean() < COVERED]
        return boxes


def with_kept(
    corrections: Corrections, keep: Sequence[Box], found: Sequence[Box], name: str
) -> Corrections:
    """The corrections, and those that leave the places to `keep` clear in the named photo."""
    found_places = {box.place for box in found}
    for place in keep:
        given = [box for box in corrections.added if box.place not in found_places]
        # A face that is clear already still counts, or the same place would next mean another.
        candidates = [box for box in found if box.kind == "face" or not corrections.drops(box)]
        kept = keeping_clear(place, [*given, *candidates])
        if not kept and not corrections.drops(place):
            message = f"{name}: --keep {place.as_flag} meets no box; `veilcap detect` lists them"
            warnings.warn(message, VeilcapWarning, stacklevel=2)
        if set(kept.dropped) & set(given):
            message = f"{name}: --keep {place.as_flag} leaves all or part of a given box clear"
            warnings.warn(message, VeilcapWarning, stacklevel=2)
        corrections = corrections.then(kept)
    return corrections


def left_clear(corrections: Corrections, found: Sequence[Box]) -> list[str]:
    """In words, each box that is dropped, and the boxes that still lie over it."""
    hidden = corrections.applied(found)
    lines = []
    for dropped in corrections.dropped:
        kinds = [box.kind for box in found if box.iou(dropped) >= SAME_BOX]
        line = f"left clear: the {kinds[0] if kinds else 'box'} at {dropped.as_flag}"
        over = [box.as_flag for box in hidden if box.shared_area(dropped) >= GRAZED * dropped.area]
        if over:
            line += f", except under the boxes that stay: {' and '.join(over)}"
        lines.append(line)
    return lines


def places_to_keep(keep: Iterable[BoxLike] | None, photos: int = 1) -> tuple[Box, ...]:
    places = as_boxes(keep)
    if places and photos > 1:
        raise UsageError(
            f"--keep is for one photo, as it would uncover whoever stands there in all {photos}; "
            "name that photo, or click its box on the page that --preview writes"
        )
    return places
