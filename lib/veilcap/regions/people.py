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
SHORTEST, LONGEST = (
    256,
    1024,
)  # the longer side is brought into this range; time grows with the area


def find_people(rgb: np.ndarray) -> list[Box]:
    """DETR's own boxes, not grown, and clipped to the (H, W, 3) uint8 photo."""
    height, width = rgb.shape[:2]
    scale = min(max(height, width, SHORTEST), LONGEST) / max(height, width)
    size = max(round(width * scale), 32), max(round(height * scale), 32)
    pixels = torch.from_numpy(
        np.array(Image.fromarray(rgb).resize(size, Image.Resampling.BILINEAR))
    )
    mean, deviation = torch.tensor(IMAGENET)
    pixels = (pixels / 255 - mean) / deviation
    model = _model()
    with torch.inference_mode():
        output = model(pixel_values=pixels.permute(2, 0, 1)[None])
    scores = output.logits[0].softmax(-1)[:, model.config.label2id["person"]].tolist()  # (queries,)
    places = (
        output.pred_boxes[0] * torch.tensor([width, height] * 2)
    ).tolist()  # (queries, 4): centre and size
    boxes = (
        Box.around(x - w / 2, y - h / 2, x + w / 2, y + h / 2, "person", round(score, 3)).clipped(
            width, height
        )
        for (x, y, w, h), score in zip(places, scores, strict=True)
        if score >= THRESHOLD
    )
    return sorted(filter(None, boxes), key=lambda box: -box.score)


@functools.cache
def _model() -> Any:
    from transformers import DetrForObjectDetection

    try:
        with quietly():
            return DetrForObjectDetection.from_pretrained(MODEL, revision=COMMITS[MODEL]).eval()
    except OSError as error:
        raise VeilcapError(f"cannot get the people detector, {MODEL}: {cause(error)}") from error
