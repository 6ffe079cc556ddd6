"""Whole people, by DETR (Carion et al., 2020). The only detector that needs torch."""

import functools
from typing import Any

import numpy as np
import torch
from PIL import Image

from veilcap.regions.boxes import Box
from veilcap.support.errors import VeilcapError, cause
from veilcap.support.hub import COMMITS, IMAGENET, quietly

MODEL = "facebook/detr-resnet-50"
THRESHOLD = 0.7

# The longer side is brought into this range. Time grows with the area.
SHORTEST = 256
LONGEST = 1024


def find_people(rgb: np.ndarray) -> list[Box]:
    """DETR's own boxes, the surest first: not grown, and clipped to the (H, W, 3) uint8 photo."""
    model = _model()
    with torch.inference_mode():
        output = model(pixel_values=_to_input(rgb))

    height, width = rgb.shape[:2]
    person = model.config.label2id["person"]
    scores = output.logits[0].softmax(-1)[:, person]  # (queries,)
    places = output.pred_boxes[0] * torch.tensor([width, height, width, height])  # centre and size

    boxes = []
    for (x, y, w, h), score in zip(places.tolist(), scores.tolist(), strict=True):
        if score < THRESHOLD:
            continue
        box = Box.around(x - w / 2, y - h / 2, x + w / 2, y + h / 2, "person", round(score, 3))
        inside = box.clipped(width, height)
        if inside is not None:
            boxes.append(inside)
    return sorted(boxes, key=lambda box: -box.score)


def _to_input(rgb: np.ndarray) -> torch.Tensor:
    """The photo as DETR takes it: resized and normalised, (1, 3, h, w)."""
    height, width = rgb.shape[:2]
    longer = max(height, width)
    scale = min(max(longer, SHORTEST), LONGEST) / longer
    new_width = max(round(width * scale), 32)
    new_height = max(round(height * scale), 32)
    resized = Image.fromarray(rgb).resize((new_width, new_height), Image.Resampling.BILINEAR)

    mean, deviation = torch.tensor(IMAGENET)
    pixels = torch.from_numpy(np.array(resized)) / 255
    normalised = (pixels - mean) / deviation
    return normalised.permute(2, 0, 1)[None]


@functools.cache
def _model() -> Any:
    from transformers import DetrForObjectDetection

    try:
        with quietly():
            return DetrForObjectDetection.from_pretrained(MODEL, revision=COMMITS[MODEL]).eval()
    except OSError as error:
        raise VeilcapError(f"cannot get the people detector, {MODEL}: {cause(error)}") from error
