"""Print, as JSON, the rectangles around what deface blurs with its defaults.

It runs in deface's own environment.
"""

import json
import sys

import imageio.v2 as imageio
from deface.centerface import CenterFace
from deface.deface import scale_bb

THRESHOLD = 0.2
MASK_SCALE = 1.3

if __name__ == "__main__":
    detector = CenterFace(in_shape=None, backend="auto")
    boxes = {}
    for path in sys.argv[1:]:
        faces, _landmarks = detector(imageio.imread(path), threshold=THRESHOLD)
        all_edges = faces[:, :4].astype(int)
        boxes[path] = [scale_bb(*edges, MASK_SCALE).tolist() for edges in all_edges]
    print(json.dumps(boxes))
