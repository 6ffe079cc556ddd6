"""Which sightings count as faces, and the margin that hides each of them."""

import math

import numpy as np

from veilcap.regions.boxes import Box
from veilcap.regions.sightings import Sighting, sight_faces, usual_turn
from veilcap.regions.yunet import run

USUAL_SENSITIVITY = 0.5

# The score that a sighting needs, at the sensitivities 0, 0.5 and 1.
IN_A_GROUP = (0.8, 0.2, 0.1)  # near a clear face that is as large and lies the same way
ALONE = (0.8, 0.35, 0.15)
TURNED_EXTRA = (0, 0.15, 0.2)  # on top, if it lies neither upright nor as most faces do

# A false box costs as much as it hides, so the score needed also rises with a sighting's size. It
# reaches LARGE when the sighting's side is LARGE_SHARE of the photo's, or else LARGE_PIXELS: with
# that much detail, a real face seldom scores low.
LARGE = (0.8, 0.7, 0.55)
LARGE_PIXELS = (300, 300, 1000)
LARGE_SHARE = 0.25
LEAST_SCORE = 0.1

CLEAR_SCORE = 0.75
OWN_BOX_SCORE = 0.5  # from here on, a face has a box even if its neighbour's margin hides it
GROUP_REACH = 12  # in sides of the clear face
GROUP_SIZE_RATIO = 1.5

# The margin on each side, as a share of the face's width and height. A doubtful sighting is also
# badly placed, and gets up to DOUBT_MARGIN more.
SIDE_MARGIN = 0.12
TOP_MARGIN = 0.1
DOUBT_MARGIN = 0.3
PIXEL_MARGIN = 8  # on top of the shares, as the smallest faces are placed worst


def yunet(rgb: np.ndarray, threshold: float) -> list[Box]:
    """One pass at the given size: YuNet's own boxes, neither grown nor clipped.

    It reports no score under 0.2.
    """
    boxes = []
    for x, y, w, h, score in run(rgb).tolist():
        if score >= threshold:
            boxes.append(Box.around(x, y, x + w, y + h, "face", round(score, 3)))
    return boxes


def find_faces(rgb: np.ndarray, sensitivity: float = USUAL_SENSITIVITY) -> list[Box]:
    """A box with a margin for each face in an (H, W, 3) uint8 photo, the surest first."""
    height, width = rgb.shape[:2]
    return choose_boxes(sight_faces(rgb), width * height, sensitivity)


def choose_boxes(sightings: list[Sighting], photo_area: int, sensitivity: float) -> list[Box]:
    """The boxes for those of a photo's sightings, surest first, that count as faces."""
    faces = _likely_faces(sightings, photo_area, sensitivity)
    if not faces and sensitivity >= USUAL_SENSITIVITY:
        # The photo would go out clear, so a weak sighting gets the benefit of the doubt.
        faces = _likely_faces(sightings, photo_area, sensitivity=1)
    return _one_box_each(faces)


def _likely_faces(sightings: list[Sighting], photo_area: int, sensitivity: float) -> list[Sighting]:
    def chosen(scores: tuple[float, float, float]) -> float:
        return float(np.interp(sensitivity, (0, 0.5, 1), scores))

    clear_faces = [each for each in sightings if each.score >= CLEAR_SCORE]
    expected_turns = {0, usual_turn(sightings)}
    large_side = min(LARGE_SHARE * math.sqrt(photo_area), chosen(LARGE_PIXELS))
    faces = []
    for sighting in sightings:
        side = math.sqrt(sighting.w * sighting.h)
        for_its_size = np.interp(side, (0, large_side), (LEAST_SCORE, chosen(LARGE)))
        if any(_is_beside(sighting, face) for face in clear_faces):
            needed = max(chosen(IN_A_GROUP), for_its_size)
        else:
            needed = max(chosen(ALONE), for_its_size)
            if sighting.turns not in expected_turns:
                needed += chosen(TURNED_EXTRA)
        if sighting.score >= needed:
            faces.append(sighting)
    return faces


def _is_beside(sighting: Sighting, face: Sighting) -> bool:
    """Whether the sighting could be of someone in the same group as the face."""
    if sighting.turns != face.turns or sighting.side > GROUP_SIZE_RATIO * face.side:
        return False
    return math.dist(sighting.centre, face.centre) <= GROUP_REACH * face.side


def _one_box_each(faces: list[Sighting]) -> list[Box]:
    """Each face's box, but for a sighting that only repeats a surer one at another size."""
    kept: list[tuple[Sighting, Box]] = []
    for face in faces:
        if not any(_repeats(face, surer, box) for surer, box in kept):
            kept.append((face, _with_margin(face)))
    return [box for _, box in kept]


def _repeats(face: Sighting, surer: Sighting, surer_box: Box) -> bool:
    area = face.w * face.h
    hidden = _overlap(face, surer_box)
    if hidden == 0:
        return False
    if hidden >= 0.9 * area:
        is_a_neighbour = face.score >= OWN_BOX_SCORE and _overlap(face, surer) < 0.25 * area
        return not is_a_neighbour

    # A loose sighting of a whole head holds the clear face, and is at most three times as wide.
    surer_area = surer.w * surer.h
    holds_it = _overlap(face, surer) >= 0.6 * surer_area
    return surer.score >= CLEAR_SCORE and holds_it and area <= 9 * surer_area


def _overlap(one: Sighting, other: Sighting | Box) -> float:
    """The area that the two have in common."""
    width = min(one.x + one.w, other.x + other.w) - max(one.x, other.x)
    height = min(one.y + one.h, other.y + other.h) - max(one.y, other.y)
    return max(width, 0) * max(height, 0)


def _with_margin(face: Sighting) -> Box:
    doubt = DOUBT_MARGIN * (1 - face.score)
    across = face.w * (SIDE_MARGIN + doubt) + PIXEL_MARGIN
    down = face.h * (TOP_MARGIN + doubt) + PIXEL_MARGIN
    right = face.x + face.w + across
    bottom = face.y + face.h + down
    return Box.around(face.x - across, face.y - down, right, bottom, "face", round(face.score, 3))
