"""What a person changes about the boxes that were found in one photo."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from veilcap.regions.boxes import Box

SAME_BOX = 0.9  # the IoU of a box with itself, as another machine's detector might round it
MEANT_BOX = 0.5  # the IoU at which a typed box means one box and no other
WHOLLY_INSIDE = 0.9


@dataclass(frozen=True)
class Corrections:
    """Boxes to hide besides those found, and boxes to leave clear. Only their places count."""

    added: tuple[Box, ...] = ()
    dropped: tuple[Box, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.added or self.dropped)

    def then(self, later: "Corrections") -> "Corrections":
        """Both together. The later ones decide, and a box that they both add and drop is hidden."""
        added = _except(self.added, later.dropped) + later.added
        dropped = _except(self.dropped + later.dropped, later.added)
        return Corrections(_once(added), _once(dropped))

    def applied(self, found: Sequence[Box]) -> list[Box]:
        """The boxes to hide."""
        kept = [box for box in found if not self.drops(box)]
        return [*_except(self.added, kept), *kept]

    def drops(self, box: Box) -> bool:
        return any(box.iou(dropped) >= SAME_BOX for dropped in self.dropped)


def keeping_clear(place: Box, boxes: Sequence[Box]) -> Corrections:
    """What `--keep` means: the face in this place is left clear, and no face beside it is.

    Other boxes, such as a person's, get a hole there.
    """
    closest = max(boxes, key=place.iou, default=None)
    if closest and closest.iou(place) >= SAME_BOX and closest.kind != "face":
        return Corrections(dropped=_once([closest]))

    faces = _faces_meant(place, [box for box in boxes if box.kind == "face"])
    cut = [box for box in boxes if box.kind != "face" and box.shared_area(place)]
    parts = [part for box in cut for part in box.without(place)]
    return Corrections(added=_once(parts), dropped=_once(faces + cut))


def _faces_meant(place: Box, faces: Sequence[Box]) -> list[Box]:
    """The one that fits the place; else all that lie in it; else the nearest around it."""
    closest = max(faces, key=place.iou, default=None)
    if closest and closest.iou(place) >= MEANT_BOX:
        return [closest]
    inside = [face for face in faces if face.shared_area(place) >= WHOLLY_INSIDE * face.area]
    if inside:
        return inside
    centred = [face for face in faces if _centre_is_in(face, place)]
    return sorted(centred, key=place.iou)[-1:]


def _centre_is_in(box: Box, place: Box) -> bool:
    x = box.x + box.w / 2
    y = box.y + box.h / 2
    return place.x <= x <= place.right and place.y <= y <= place.bottom


def _except(boxes: Iterable[Box], others: Iterable[Box]) -> tuple[Box, ...]:
    places = {other.place for other in others}
    return tuple(box for box in boxes if box.place not in places)


def _once(boxes: Iterable[Box]) -> tuple[Box, ...]:
    places = dict.fromkeys(box.place for box in boxes)
    return tuple(Box(*place) for place in places)
