"""Show YuNet a photo in every way that it needs: in tiles, at each size, turned and brightened.

YuNet knows upright, fairly lit faces of about 10 to 300 pixels, and its memory grows with the
picture. What it reports here is a sighting. `faces.py` decides which sightings are hidden.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from veilcap.regions.yunet import run

SURE_SCORE = 0.8  # a sighting that scores less gets a second look
SAME_FACE = 0.35  # the intersection over union from which two sightings are of one face
TURNED_WEIGHT = 0.7  # of a weak turned sighting, against an upright one of the same face

SMALLEST_COPY = 128  # the longer side, in pixels
TILE_SIDE = 1024
TILE_OVERLAP = 64  # a larger face may be cut in two, and is then whole in a smaller copy

# Turned searches of the full-size copy take half of the time. A photo with this many pixels is
# spared them if its faces are all upright. Its half-size copy is still searched turned.
SPARED_PIXELS = range(500_000, 2_000_000)

ALTERED_SCALE = 0.75  # between one copy's size and the next
CLAHE_LIMIT = 3

CLOSE_UP_SIDE = 64
CLOSE_UP_FACE = 44  # the size at which a second look shows the face
TILTS = (-35, 35)  # degrees, for heads that lean between two quarter turns
FAIR_SCORE = 0.5  # a fair sighting that its close-up does not bear out is also looked at tilted

ENOUGH_CONTRAST = 96  # levels from the darkest pixel to the lightest
MOST_GAIN = 16
LIFT_SHADOWS = np.interp(range(256), (0, 10, 255), (0, 36, 255)).astype(np.uint8)  # a tone curve

ROTATIONS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}


@dataclass(frozen=True)
class Sighting:
    """A possible face, which stood upright after so many anticlockwise quarter `turns`."""

    x: float
    y: float
    w: float
    h: float
    score: float
    turns: int = 0

    @property
    def side(self) -> float:
        return max(self.w, self.h)

    @property
    def centre(self) -> tuple[float, float]:
        return self.x + self.w / 2, self.y + self.h / 2

    def scaled(self, factor: float) -> "Sighting":
        x, y, w, h = (factor * value for value in (self.x, self.y, self.w, self.h))
        return Sighting(x, y, w, h, self.score, self.turns)


Look = Callable[[np.ndarray, int], Iterable[Sighting]]  # at a tile, in one turn


def sight_faces(rgb: np.ndarray) -> list[Sighting]:
    """One sighting of each possible face in an (H, W, 3) uint8 photo, the surest first."""
    height, width = rgb.shape[:2]
    copies = _pyramid(rgb)

    seen = _search(rgb, 0, _look, turns=[0])
    for level in range(1, len(copies)):
        seen += _search(copies[level], level, _look, turns=[0, 1, 2, 3])

    sure_turns = {each.turns for each in _one_of_each(seen) if each.score >= SURE_SCORE}
    is_spared = width * height in SPARED_PIXELS and sure_turns == {0}
    if not is_spared:
        seen += _search(rgb, 0, _look, turns=[1, 2, 3])

    turn = usual_turn(_one_of_each(seen))
    for level, copy in enumerate(copies):
        seen += _search(copy, level, _look_altered, turns=[turn])

    sightings = [_look_again(copies, each) for each in _one_of_each(seen)]
    return sorted(sightings, key=lambda each: -each.score)


def _pyramid(rgb: np.ndarray) -> list[np.ndarray]:
    """The photo and ever smaller copies of it. The copy at level n is 2ⁿ times smaller."""
    copies = [rgb]
    while max(rgb.shape[:2]) >= 2 * SMALLEST_COPY and min(rgb.shape[:2]) >= 2:
        rgb = cv2.resize(rgb, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        copies.append(rgb)
    return copies


def usual_turn(sightings: list[Sighting]) -> int:
    """The way in which most of the sure faces lie, or upright if there are none."""
    turns = [each.turns for each in sightings if each.score >= SURE_SCORE]
    return max(range(4), key=turns.count)


def _search(copy: np.ndarray, level: int, look: Look, turns: list[int]) -> list[Sighting]:
    """Look at each tile of one copy in each turn. The sightings are in the photo's own pixels."""
    height, width = copy.shape[:2]
    seen = []
    for (top, bottom), (left, right) in itertools.product(_spans(height), _spans(width)):
        tile = _brightened(copy[top:bottom, left:right])
        for turn in turns:
            for each in look(tile, turn):
                face = replace(each, x=each.x + left, y=each.y + top)
                cut_across = _is_cut(face.x, face.x + face.w, left, right, width)
                cut_down = _is_cut(face.y, face.y + face.h, top, bottom, height)
                if not (cut_across or cut_down):
                    seen.append(face.scaled(2**level))
    return seen


def _spans(length: int) -> Iterator[tuple[int, int]]:
    """Where the tiles start and end along one side: as few as will do, and of equal length."""
    rest = max(length - TILE_OVERLAP, 1)
    count = math.ceil(rest / (TILE_SIDE - TILE_OVERLAP))
    step = math.ceil(rest / count)
    for start in range(0, rest, step):
        yield start, min(start + step + TILE_OVERLAP, length)


def _is_cut(start: float, end: float, tile_start: int, tile_end: int, length: int) -> bool:
    """Whether a face reaches an edge of its tile beyond which the picture goes on."""
    if tile_start > 0 and start < tile_start + 2:
        return True
    return tile_end < length and end > tile_end - 2


def _look(rgb: np.ndarray, turns: int) -> Iterator[Sighting]:
    """One pass over the turned picture. The sightings are turned back."""
    height, width = rgb.shape[:2]
    if turns:
        rgb = cv2.rotate(rgb, ROTATIONS[turns])
    for x, y, w, h, score in run(rgb).tolist():
        if turns == 0:
            yield Sighting(x, y, w, h, score)
        elif turns == 1:
            yield Sighting(width - y - h, x, h, w, score, turns)
        elif turns == 2:
            yield Sighting(width - x - w, height - y - h, w, h, score, turns)
        else:
            yield Sighting(y, height - x - w, h, w, score, turns)


def _look_altered(rgb: np.ndarray, turns: int) -> Iterator[Sighting]:
    """One pass over the picture when it is smaller, evened out and mirrored.

    YuNet's misses are partly chance, so any change shows a few more faces. Evening out the local
    contrast (CLAHE) also shows those in a patch of shadow or haze.
    """
    smaller = cv2.resize(rgb, None, fx=ALTERED_SCALE, fy=ALTERED_SCALE)
    luma, red, blue = cv2.split(cv2.cvtColor(smaller, cv2.COLOR_RGB2YCrCb))
    luma = cv2.createCLAHE(CLAHE_LIMIT).apply(luma)
    evened = cv2.cvtColor(cv2.merge([luma, red, blue]), cv2.COLOR_YCrCb2RGB)
    mirrored = cv2.flip(evened, 1)

    # In a mirror, left and right change places, and so do the two directions of turning.
    width = mirrored.shape[1]
    for each in _look(mirrored, -turns % 4):
        unmirrored = replace(each, x=width - each.x - each.w, turns=turns)
        yield unmirrored.scaled(1 / ALTERED_SCALE)


def _brightened(rgb: np.ndarray) -> np.ndarray:
    """The picture with its shadows lifted, or with its contrast stretched if it has little."""
    channels = cv2.split(rgb[::4, ::4])
    extremes = [cv2.minMaxLoc(channel)[:2] for channel in channels]
    contrast = max(lightest - darkest for darkest, lightest in extremes)
    if contrast >= ENOUGH_CONTRAST:
        return cv2.LUT(rgb, LIFT_SHADOWS)

    gain = min(2 * ENOUGH_CONTRAST / max(contrast, 1), MOST_GAIN)
    levels = np.arange(256).reshape(256, 1, 1)
    black = [darkest for darkest, _ in extremes]
    curves = (levels - black) * gain + 32  # (256, 1, 3), with room for pixels that were skipped
    return cv2.LUT(rgb, curves.clip(0, 255).astype(np.uint8))


def _one_of_each(seen: list[Sighting]) -> list[Sighting]:
    """The best sighting of each face."""
    boxes = [(each.x, each.y, each.w, each.h) for each in seen]
    ranks = [_rank(each) for each in seen]
    return [seen[index] for index in cv2.dnn.NMSBoxes(boxes, ranks, 0, SAME_FACE)]


def _rank(sighting: Sighting) -> float:
    """YuNet also sees a face from the wrong side. In doubt, the face is taken to be upright."""
    if sighting.turns != 0 and sighting.score < SURE_SCORE:
        return sighting.score * TURNED_WEIGHT
    return sighting.score


def _look_again(copies: list[np.ndarray], sighting: Sighting) -> Sighting:
    """Score a weak sighting anew. A real face gains from a close-up, and a pattern seldom does."""
    if sighting.score >= SURE_SCORE:
        return sighting

    second = _close_up_score(copies, sighting, tilt=0)
    if second < FAIR_SCORE <= sighting.score:
        tilted = [_close_up_score(copies, sighting, tilt) for tilt in TILTS]
        second = max(second, *tilted)
    return replace(sighting, score=(sighting.score + second) / 2)


def _close_up_score(copies: list[np.ndarray], sighting: Sighting, tilt: int) -> float:
    """YuNet's score for the face when it is upright in the middle of a small picture, or else 0."""
    nearest_level = round(math.log2(sighting.side / CLOSE_UP_FACE))
    level = min(max(nearest_level, 0), len(copies) - 1)
    face = sighting.scaled(0.5**level)

    middle = CLOSE_UP_SIDE / 2
    degrees = 90 * face.turns + tilt
    transform = cv2.getRotationMatrix2D(face.centre, degrees, CLOSE_UP_FACE / face.side)
    transform[:, 2] += middle - np.array(face.centre)
    size = (CLOSE_UP_SIDE, CLOSE_UP_SIDE)
    close_up = cv2.warpAffine(copies[level], transform, size, borderMode=cv2.BORDER_REPLICATE)

    for x, y, w, h, score in run(_brightened(close_up)).tolist():
        if x < middle < x + w and y < middle < y + h:
            return score
    return 0.0
