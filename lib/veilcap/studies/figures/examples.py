"""Photos with their captions: paper 1's Figures 4 to 7, attention maps, and paper 2's Figure 4."""

import math
import textwrap
from collections import Counter
from collections.abc import Sequence

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from PIL import Image, ImageDraw
from skimage.transform import resize

from veilcap.data.regions import to_edges
from veilcap.data.samples import SAMPLES, sample
from veilcap.evaluation.captions import ciders
from veilcap.models.encoder import to_pixels
from veilcap.studies import breaks
from veilcap.studies.figures.evidence import Records
from veilcap.studies.figures.scores import first
from veilcap.studies.figures.table import NOT_MEASURED
from veilcap.studies.records import Record
from veilcap.studies.showcase import ATTENDED, case_image
from veilcap.studies.style import RED

Panel = tuple[np.ndarray | None, str]
FIGURE4, FIGURE5 = ("original", "proposed", "full-drpe", "blocked"), ("original", "baseline", "proposed", "partial-aes")
FACES = ("astronaut/face", "hopper/face", "camera/face")
KINDS = ("astronaut/face", "cat/animal face", "camera/person", "motorcycle/text")


def gallery(rows: Sequence[Sequence[Panel]], titles: Sequence[str] = (), note: str = "", lines: int = 4) -> Figure:
    """Rows of pictures, each with up to `lines` of text below it. The titles are the columns'."""
    columns = max(map(len, rows))
    side = min(7 / columns, 2.4)
    # Height to spare: if the pictures had to shrink to fit it, the layout would push the titles off the top.
    figure = Figure(figsize=(7, len(rows) * (side + 0.13 * lines + 0.08) + 0.25 * bool(titles) + 0.35 * bool(note)))
    grid = figure.subplots(len(rows), columns, squeeze=False)
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[], frame_on=False)
    for line, panels in zip(grid, rows, strict=True):
        for axes, (pixels, text) in zip(line, panels, strict=False):
            axes.imshow(np.full((2, 2, 3), 240, np.uint8) if pixels is None else pixels)
            wrapped = "\n".join(textwrap.fill(part, round(side * 16)) for part in text.splitlines())
            axes.set_xlabel(wrapped, size=7.5, parse_math=False)
    for axes, title in zip(grid[0], titles, strict=False):
        axes.set_title(title, parse_math=False)
    if note:
        figure.supxlabel(f"\n{note}", size=7.5, parse_math=False)
    return figure


def magnified(original: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """The difference of two uint8 pictures around mid-grey, stretched until one value in a hundred is clipped."""
    change = changed.astype(np.int16) - original
    gain = 127 / max(float(np.percentile(abs(change[::3, ::3]), 99)), 1)
    return (128 + gain * change.astype(np.float32)).clip(0, 255).astype(np.uint8)


def attention_figure(pixels: np.ndarray, caption: str, maps: np.ndarray) -> Figure:
    """Where the decoder looks for each word: a pale copy of the photo, tinted where `maps` (words, grid, grid) is high.

    Each map is scaled to its own peak. A tint shows on black too, as brightness would not.
    """
    pale, tint, panels = 90 + 0.6 * pixels.mean(2, keepdims=True), 255 * np.array(to_rgb(RED)), []
    for word, each in zip(caption.split(), maps.astype(float), strict=True):
        share = 0.85 * resize(each / each.max(), pixels.shape[:2], order=1, mode="edge")[..., None]
        panels.append(((pale + share * (tint - pale)).astype(np.uint8), word))
    columns = math.ceil(len(panels) / math.ceil(len(panels) / 6))
    note = "The tint is where the decoder looks as it says each word. Each map is scaled to its own peak."
    return gallery([panels[start : start + columns] for start in range(0, len(panels), columns)], note=note, lines=2)


def methods_figure(records: Records, rows: Sequence[str]) -> Figure:
    """Figures 4 and 5: the same photos as each method's model gets them, and what it says."""
    found = [_row(records, row) for row in rows]
    panels = [[(_clear(case), _reference(case)), *(_panel(record, case) for record in found)] for case in FACES]
    titles = ["reference", *(record["row"] if record else row for record, row in zip(found, rows, strict=True))]
    return gallery(panels, titles, "The references are model-written. DRPE is shown by its real picture, clipped.")


def regions_figure(records: Records) -> Figure:
    """Figure 6: other kinds of region, for a model that trained only on encrypted faces."""
    record = _row(records, "proposed")
    clear = _row(records, "original")
    panels: list[list[Panel]] = [
        [(_framed(case), f"Reference: {_reference(case)}\nOurs, clear: {_panel(clear, case)[1]}") for case in KINDS],
        [_panel(record, case) for case in KINDS],
    ]
    note = "The references are model-written. Below them, our caption with the region under DRPE."
    return gallery(panels, [case.split("/")[1] for case in KINDS], note, lines=6)


def failures_figure(records: Records) -> Figure:
    """Figure 7. The rule: the four sample photos whose caption has the lowest CIDEr."""
    record, note = _row(records, "proposed"), "The four lowest CIDEr scores against model-written references."
    if record is None:
        return gallery([[(None, NOT_MEASURED)]], note=note)
    captions = record["showcase"]["captions"]
    cases = {case.split("/")[0]: case for case in reversed(captions)}  # each photo's first case
    scores = ciders({name: captions[cases[name]] for name in cases}, {name: sample(name).captions for name in cases})
    worst = [cases[name] for name in sorted(scores, key=lambda name: (scores[name], name))[:4]]
    panels = [(_panel(record, case)[0], f"Ours: {captions[case]}\nReference: {_reference(case)}") for case in worst]
    return gallery([panels], note=note, lines=8)


def attention_maps(records: Records) -> Figure:
    if (record := _row(records, "proposed")) is None:
        return gallery([[(None, NOT_MEASURED)]])
    pixels, caption = _panel(record, ATTENDED)
    assert pixels is not None
    return attention_figure(pixels, caption, np.array(record["showcase"]["attention"]))


def breaks_figure(seed: int = 0) -> Figure:
    """What each attack of the audit makes of a face under each cipher."""
    found = {job.cipher: breaks.attack_cipher(job, seed) for job in breaks.rows("cpu").values()}
    panels = [[(to_pixels(picture), cipher) for picture in pictures.values()] for cipher, pictures in found.items()]
    return gallery(panels, list(found["drpe"]), "The last three columns are attempts without the key.", lines=1)


def hiding_figure(records: Records) -> Figure:
    """Paper 2's Figure 4. The rule: the first six sample photos attacked, each with the keyword shown least so far."""
    attacked = [photo for name in sorted(records) for photo in records[name]["photos"]]
    chosen: list[Record] = []
    for name in SAMPLES:
        shown = Counter(photo["keyword"] for photo in chosen)
        chosen += sorted((each for each in attacked if each["file"] == name), key=lambda p: shown[p["keyword"]])[:1]
    panels = [_hidden(photo) for photo in chosen[:6]] or [(None, NOT_MEASURED)]
    note = "The clean photos are shown. The victim knows only Flickr8k, so it finds people in photos of other things."
    return gallery([panels[start : start + 3] for start in range(0, len(panels), 3)], note=note, lines=5)


def _hidden(photo: Record) -> Panel:
    size = f", at {photo['psnr']:.0f} dB" if photo["psnr"] else ""
    text = f"Hiding “{photo['keyword']}”{size}\nBefore: {photo['clean']}\nAfter: {photo['result']}"
    return _clear(f"{photo['file']}/none"), text


def _row(records: Records, row: str) -> Record | None:
    """The shipped `dual-stream` is the proposed method trained for longer, and stands in for it under its own name."""
    record = first(records, row) or (first(records, "dual-stream") if row == "proposed" else None)
    return record if record and "showcase" in record else None


def _panel(record: Record | None, case: str) -> Panel:
    if record is None:
        return None, NOT_MEASURED
    settings = record["settings"]
    if ":" in settings["cipher"]:  # a user's own cipher may not be at hand
        return None, record["showcase"]["captions"][case]
    image = case_image(case, settings["cipher"], settings["regions"] == "whole", seed=record["seed"])
    return to_pixels(image[:3]), record["showcase"]["captions"][case]


def _clear(case: str) -> np.ndarray:
    return to_pixels(case_image(case, "clear")[:3])


def _framed(case: str) -> np.ndarray:
    """The clear photo with a line around its regions."""
    (name, kind), picture = case.split("/"), Image.fromarray(_clear(case))
    for box in sample(name).regions(kind):
        ImageDraw.Draw(picture).rectangle(
            [edge * picture.width for edge in to_edges(box, sample(name).pixels)], width=2
        )
    return np.array(picture)


def _reference(case: str) -> str:
    return sample(case.split("/")[0]).captions[0]
