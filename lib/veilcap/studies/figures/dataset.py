"""Paper 1's pictures on Flickr8k's test photos. They show the data set, so they are only ever written under runs/."""

from collections.abc import Sequence

import torch
from matplotlib.figure import Figure
from torch import Tensor

from veilcap.data.corpus import Example
from veilcap.data.regions import to_boxes
from veilcap.data.sources import Sources
from veilcap.models.checkpoints import load_captioner
from veilcap.models.decoding import describe
from veilcap.models.encoder import to_pixels
from veilcap.models.transformer import Transformer
from veilcap.photos import read_rgb
from veilcap.studies.figures.diagrams import CENTRE, encrypted_region
from veilcap.studies.figures.evidence import Records
from veilcap.studies.figures.examples import FIGURE4, FIGURE5, Panel, attention_figure, gallery
from veilcap.studies.figures.scores import first
from veilcap.studies.records import Record
from veilcap.studies.showcase import attention
from veilcap.training.inputs import Images

CORPUS, COUNT = "flickr8k", 4


def dataset_figures(records: Records, sources: Sources) -> dict[str, Figure]:
    """By name. Figure 7 has the photos with a face on which `proposed` scores lowest, and the others the first ones.

    Figure 6 has faces and whole people, the two kinds of region that the data set has boxes for.
    """
    faces = sources.regions(CORPUS, "faces")
    photos = [example for example in sources.corpus(CORPUS).test if faces[example.name]]
    shown = {"figure4": FIGURE4, "figure5": FIGURE5, "figure6": ("original", "proposed", "people-proposed")}
    figures = {name: _by_method(records, rows, photos[:COUNT], sources) for name, rows in shown.items()}
    if proposed := first(records, "proposed"):
        scored = [example for example in photos if example.name in proposed["photos"]]
        worst = sorted(scored, key=lambda example: proposed["photos"][example.name]["CIDEr"])[:COUNT]
        figures["figure7"] = _by_method(records, ("original", "proposed"), worst, sources)
    for example in photos:
        pixels = read_rgb(example.path)
        box = to_boxes(faces[example.name], pixels.shape[1], pixels.shape[0])[0]
        if min(box.w, box.h) >= 4 * CENTRE:
            figures["figure2"] = encrypted_region(pixels, box, example.captions[0])
            break
    model = load_captioner("dual-stream", "cpu")  # a record keeps no attention on test photos
    assert isinstance(model, Transformer)
    image = _encrypted(photos[:1], sources, "faces", "drpe", 0)
    caption = describe(model, image)[0]
    figures["attention"] = attention_figure(to_pixels(image[0, :3]), caption, attention(model, image, caption).numpy())
    return figures


def _by_method(records: Records, rows: Sequence[str], photos: Sequence[Example], sources: Sources) -> Figure:
    def panels(row: str, record: Record) -> list[Panel]:
        settings = record["settings"]
        images = _encrypted(photos, sources, settings["regions"], settings["cipher"], record["seed"])
        texts = (f"{row}: {record['captions'].get(example.name, '')}" for example in photos)
        return [(to_pixels(image[:3]), text) for image, text in zip(images, texts, strict=True)]

    references: list[Panel] = [(read_rgb(example.path), example.captions[0]) for example in photos]
    methods = [panels(row, record) for row in rows if (record := first(records, row))]
    return gallery([references, *methods], note="The first row has one of the data set's human-written references.")


def _encrypted(photos: Sequence[Example], sources: Sources, regions: str, cipher: str, seed: int) -> Tensor:
    images = Images(photos, sources.regions(CORPUS, regions), [cipher], 224, seed, torch.device("cpu"))
    return next(images.batches([range(len(photos))]))
