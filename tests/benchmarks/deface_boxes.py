"""Print, as JSON, the rectangles around what deface blurs with its defaults. It runs in deface's environment."""

import json
import sys

import imageio.v2 as imageio
from deface.centerface import CenterFace
from deface.deface import scale_bb

THRESHOLD, MASK_SCALE = 0.2, 1.3

if __name__ == "__main__":
    detector = CenterFace(in_shape=None, backend="auto")
    found = {path: detector(imageio.imread(path), threshold=THRESHOLD)[0] for path in sys.argv[1:]}
    boxes = {
        path: [scale_bb(*row[:4].astype(int), MASK_SCALE).tolist() for row in found[path]]
        for path in found
    }
    print(json.dumps(boxes))
