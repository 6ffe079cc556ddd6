"""Lines of text, which takes in number plates and signs, by RapidOCR's detector. Nothing is read."""

import functools
from typing import Any

import cv2
import numpy as np

from veilcap.regions.boxes import Box
from veilcap.support.errors import UsageError

SHORTEST, LONGEST = 960, 2000  # the longer side is brought into this range
THRESHOLD = 0.3
MARGIN = 0.6  # of the line's height, on each side: the detector's boxes hug the letters, and a plate is larger


def find_text(rgb: np.ndarray) -> list[Box]:
    """Upright boxes around the lines, with their margins."""
    height, width = rgb.shape[:2]
    scale = min(max(height, width, SHORTEST), LONGEST) / max(height, width)
    size = max(round(width * scale), 32), max(round(height * scale), 32)
    copy = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    found = _engine()(
        cv2.cvtColor(copy, cv2.COLOR_RGB2BGR), use_det=True, use_cls=False, use_rec=False
    )
    if found.boxes is None:
        return []
    boxes = []
    for corners, score in zip(
        found.boxes * [width / size[0], height / size[1]], found.scores, strict=True
    ):
        margin = MARGIN * np.linalg.norm(corners[1:3] - corners[:2], axis=1).min()
        (left, top), (right, bottom) = corners.min(0) - margin, corners.max(0) + margin
        boxes.append(Box.around(left, top, right, bottom, "text", round(float(score), 3)))
    return boxes


@functools.cache
def _engine() -> Any:
    try:
        import onnxruntime  # noqa: F401  (RapidOCR would only miss it later)
        from rapidocr import RapidOCR
    except ImportError as error:
        raise UsageError(
            f"finding text needs an extra: pip install 'veilcap[text]' ({error})"
        ) from None
    return RapidOCR(
        params={
            "Global.log_level": "error",
            "Det.limit_side_len": 32,  # the least side that it accepts without resizing again
            "Det.box_thresh": THRESHOLD,
            "EngineConfig.onnxruntime.intra_op_num_threads": cv2.getNumThreads(),
        }
    )
