"""Set captioners side by side on the first test photos of the MSCOCO sample, clear and protected.

Each is run as `veilcap caption`, so its time includes starting. Run it on an idle machine.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pairs.timing import run_caption

import veilcap
from veilcap.data.corpus import Example
from veilcap.data.corpus_regions import to_boxes
from veilcap.data.sources import Sources
from veilcap.evaluation.captions import cider
from veilcap.evaluation.inventions import inventions
from veilcap.photos import read_rgb
from veilcap.studies.records import provenance
from veilcap.support.files import make_folder, write_json

MODELS = ("default", "HuggingFaceTB/SmolVLM-256M-Instruct")
PROTECTED = "-protected"  # ends the name of a protected copy


def write_photos(examples: Sequence[Example], regions: dict, folder: Path, key: Path) -> None:
    """A copy of each photo, and a protected copy of each that has regions."""
    for example in examples:
        shutil.copy(example.path, folder)
        height, width = read_rgb(example.path).shape[:2]
        boxes = to_boxes(regions[example.name], width, height)
        if boxes:
            output = folder / f"{example.path.stem}{PROTECTED}.png"
            veilcap.protect(example.path, key, output, find="none", boxes=boxes)


def scores(captions: dict[str, str], references: dict[str, Sequence[str]]) -> dict:
    invented = []  # None for a photo that does show a person
    for photo, caption in captions.items():
        invented.append(inventions(caption, references[photo])["invents_person"])
    return {
        "CIDEr": round(cider(captions, references), 1),
        "invented_people": invented.count(True),
        "photos_of_nobody": len(invented) - invented.count(None),
    }


def measure(model: str, folder: Path, references: dict[str, Sequence[str]]) -> dict:
    run = run_caption(folder, model)
    said = {Path(each["file"]).stem: each["caption"] for each in json.loads(run.printed)}
    clear = {photo: said[photo] for photo in references}
    protected = {photo: said.get(photo + PROTECTED, said[photo]) for photo in references}
    figures = {
        "files": len(said),
        "seconds": round(run.seconds, 1),
        "peak_megabytes": run.peak_megabytes,
        "clear": scores(clear, references),
        "protected": scores(protected, references),
    }
    print(model, figures, flush=True)
    return figures | {"captions": said}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", default=MODELS)
    add("--data", type=Path, required=True, help="a folder with MSCOCO 2014")
    add("--photos", type=int, default=30)
    add("-o", "--output", type=Path, default=Path("runs/speed"), help="a folder for the record")
    given = parser.parse_args()
    make_folder(given.output)

    sources = Sources(given.data)
    examples = sources.corpus("coco-sample").test[: given.photos]
    regions = sources.regions("coco-sample", "protect")
    references = {example.path.stem: example.captions for example in examples}

    with tempfile.TemporaryDirectory() as folder:
        photos = Path(folder, "photos")
        photos.mkdir()
        key = Path(folder, "key")
        veilcap.keygen(key)
        write_photos(examples, regions, photos, key)
        models = {model: measure(model, photos, references) for model in given.models}

    record = provenance("cpu") | {"photos": len(examples), "models": models}
    write_json(given.output / "captioners.json", record)


if __name__ == "__main__":
    main()
