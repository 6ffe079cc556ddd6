"""Set captioners side by side on the first test photos of the MSCOCO sample, clear and as `protect` leaves them.

Each is run as `veilcap caption`, so its time includes starting. Run it on an idle machine.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import pairs

import veilcap
from veilcap.data.regions import to_boxes
from veilcap.data.sources import Sources
from veilcap.evaluation.captions import cider
from veilcap.evaluation.inventions import inventions
from veilcap.photos import read_rgb
from veilcap.studies.records import provenance
from veilcap.support.files import make_folder, write_json

MODELS = ("default", "HuggingFaceTB/SmolVLM-256M-Instruct")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--data", type=Path, required=True, help="a folder with MSCOCO 2014")
    parser.add_argument("--photos", type=int, default=30)
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("runs/speed"), help="a folder for the record"
    )
    given = parser.parse_args()
    make_folder(given.output)
    sources, lines = Sources(given.data), {}
    examples, regions = (
        sources.corpus("coco-sample").test[: given.photos],
        sources.regions("coco-sample", "protect"),
    )
    references = {example.path.stem: example.captions for example in examples}
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name, "photos")).mkdir()
        veilcap.keygen(key := Path(name, "key"))
        for example in examples:
            shutil.copy(example.path, folder)
            if boxes := to_boxes(regions[example.name], *read_rgb(example.path).shape[1::-1]):
                veilcap.protect(
                    example.path, key, folder / f"{example.path.stem}-protected.png", boxes=boxes
                )
        for model in given.models:
            command = [
                *pairs.VEILCAP,
                "caption",
                folder,
                "--model",
                model,
                "--json",
                "--device",
                "cpu",
            ]
            seconds, (printed, megabytes) = pairs.timed(
                lambda command=command: pairs._command(command)
            )
            said = {Path(each["file"]).stem: each["caption"] for each in json.loads(printed)}
            line = {"files": len(said), "seconds": round(seconds, 1), "peak_megabytes": megabytes}
            for kind, ending in {"clear": "", "protected": "-protected"}.items():
                captions = {photo: said.get(photo + ending, said[photo]) for photo in references}
                found = [
                    inventions(captions[photo], references[photo])["invents_person"]
                    for photo in references
                ]
                counts = {
                    "invented_people": found.count(True),
                    "photos_of_nobody": len(found) - found.count(None),
                }
                line[kind] = {"CIDEr": round(cider(captions, references), 1), **counts}
            print(model, line, flush=True)
            lines[model] = line | {"captions": said}
    write_json(
        given.output / "captioners.json",
        provenance("cpu") | {"photos": len(examples), "models": lines},
    )


if __name__ == "__main__":
    main()
