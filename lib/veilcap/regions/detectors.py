"""The detectors by name. Each is imported when it is first asked for."""

from collections.abc import Iterable

import numpy as np

from veilcap.regions.boxes import Box
from veilcap.support.errors import UsageError

KINDS = ("faces", "text", "people")
PERSON_GROWTH = 1.1  # DETR's boxes cut off fingers and hair


def ready(kinds: str | Iterable[str]) -> tuple[str, ...]:
    """Check "faces,text" or ["faces", "text"], and give each kind once."""
    if isinstance(kinds, str):
        kinds = [kinds]
    asked = {kind.strip().lower() for part in kinds for kind in part.split(",")}
    for kind in sorted(asked):
        if kind not in KINDS:
            raise UsageError(f"cannot find {kind!r}: choose among {', '.join(KINDS)}")

    if "faces" in asked:
        from veilcap.regions.yunet import model_file

        model_file()  # fetched now, it is fetched once, and its absence is one error
    return tuple(kind for kind in KINDS if kind in asked)


def find(
    rgb: np.ndarray, kinds: str | Iterable[str] = ("faces",), sensitivity: float = 0.5
) -> list[Box]:
    """The boxes to hide in an (H, W, 3) uint8 photo: with their margins, and inside the photo."""
    kinds = ready(kinds)
    boxes = []
    if "faces" in kinds:
        from veilcap.regions.faces import find_faces

        boxes += find_faces(rgb, sensitivity)
    if "text" in kinds:
        from veilcap.regions.text import find_text

        boxes += find_text(rgb)
    if "people" in kinds:
        from veilcap.regions.people import find_people

        boxes += [box.grown(PERSON_GROWTH) for box in find_people(rgb)]

    height, width = rgb.shape[:2]
    clipped = [box.clipped(width, height) for box in boxes]
    return [box for box in clipped if box is not None]
