"""Small drawn scenes with true captions: a corpus that a tiny model learns while one watches."""

import json
import random
import tomllib
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock
from PIL import Image, ImageDraw, PngImagePlugin

from veilcap.data.corpus import Corpus, Example
from veilcap.data.readers import load_corpus
from veilcap.regions.boxes import Box
from veilcap.support.errors import UsageError
from veilcap.support.files import write_bytes, write_json

REVISION = 1  # raise it when the drawings or the captions change
PARTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
COLOURS, GROUNDS, SKIES = PARTS["colours"], PARTS["grounds"], PARTS["skies"]
_CANVAS = 256  # drawn large and shrunk, for smooth edges


def draw_scenes(folder: str | Path, count: int, seed: int, size: int = 64) -> Corpus:
    """Write `count` scenes and a captions.csv into `folder`, unless it has them. A tenth is dev and a tenth test."""
    if count < 3 or size < 16:
        raise UsageError(
            f"scenes need a count of at least 3 and a size of at least 16, not {count} and {size}"
        )
    folder = Path(folder)
    table, note = folder / "captions.csv", folder / ".scenes.json"
    settings = {"count": count, "seed": seed, "size": size, "revision": REVISION}
    paths = [folder / f"scene_{number:06}.png" for number in range(count)]
    with FileLock(folder / ".scenes.lock"):  # which makes the folder
        if table.exists() and not note.exists():
            raise UsageError(
                f"{folder}: holds another corpus; draw the scenes into a folder of their own"
            )
        if not (
            table.exists()
            and json.loads(note.read_bytes()) == settings
            and all(map(Path.exists, paths))
        ):
            table.unlink(missing_ok=True)  # it is written last, so it vouches for the pictures
            write_json(note, settings)
            held_out = max(count // 10, 1)
            splits = ["train"] * (count - 2 * held_out) + ["dev"] * held_out + ["test"] * held_out
            rows = ["image,caption,split\r\n"]  # no caption has a comma or a quotation mark
            for path, split in zip(paths, splits, strict=True):
                captions = _draw(path, random.Random(f"{seed} {path.name}"), size)
                rows += [f"{path.name},{caption},{split}\r\n" for caption in captions]
            write_bytes(table, "".join(rows).encode())
        return load_corpus(table)


def is_drawn(corpus: Corpus) -> bool:
    """Whether these are our scenes. Their files say so, since a corpus of photos may have the same name."""
    if corpus.name != "scenes" or corpus.test[0].path.suffix != ".png":
        return False
    with Image.open(corpus.test[0].path) as picture:
        return "faces" in picture.info


def face_boxes(example: Example) -> list[Box]:
    """The box around the scene's drawn face, if it has one. The picture's file carries it."""
    with Image.open(example.path) as picture:
        if "faces" not in picture.info:
            raise UsageError(f"{example.path}: is not a drawn scene")
        return [Box(**box) for box in json.loads(picture.info["faces"])]


def _draw(path: Path, rng: random.Random, size: int) -> list[str]:
    colour, shirt = rng.choices(list(COLOURS), k=2)
    thing, ground, sky = (
        rng.choice(PARTS["things"]),
        rng.choice(list(GROUNDS)),
        rng.choice(list(SKIES)),
    )
    picture = Image.new("RGB", (_CANVAS, _CANVAS), SKIES[sky])
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0, rng.randint(125, 155), _CANVAS, _CANVAS), GROUNDS[ground])
    faces = []
    if rng.random() < 0.6:
        child_x, thing_x = rng.sample([rng.randint(56, 72), rng.randint(184, 200)], 2)
        edges = _child(
            pen, child_x, rng.randint(222, 246), COLOURS[shirt], rng.choice(PARTS["skins"])
        )
        left, top, right, bottom = (edge * size / _CANVAS for edge in edges)
        faces.append(Box.around(left, top, right, bottom, "face"))
        _thing(pen, thing, thing_x, rng.randint(215, 245), rng.randint(42, 52), COLOURS[colour])
    else:
        _thing(
            pen,
            thing,
            rng.randint(80, 176),
            rng.randint(205, 240),
            rng.randint(56, 70),
            COLOURS[colour],
        )
    notes = PngImagePlugin.PngInfo()
    notes.add_text("faces", json.dumps([asdict(face) for face in faces]))
    picture.resize((size, size), Image.Resampling.BOX).save(path, pnginfo=notes)
    when = "at night" if sky == "night" else "in the daytime"
    forms = rng.sample(PARTS["with_child" if faces else "without_child"], 5)
    return [
        form.format(shirt=shirt, colour=colour, thing=thing, ground=ground, when=when)
        for form in forms
    ]


def _thing(
    pen: ImageDraw.ImageDraw, thing: str, x: int, base: int, radius: int, colour: str
) -> None:
    left, top, right = x - radius, base - 2 * radius, x + radius
    if thing == "ball":
        pen.ellipse((left, top, right, base), colour)
        pen.arc((left + 14, top + 14, right - 14, base - 14), 190, 260, "white", 9)
    elif thing == "box":
        pen.rectangle((left, top, right, base), colour, "#222222", 5)
        pen.line((left, top + radius // 2, right, top + radius // 2), "#222222", 5)
    else:
        pen.polygon([(left, base), (x, top), (right, base)], colour)
        pen.polygon(
            [(x - radius // 3, base), (x, base - radius), (x + radius // 3, base)], "#222222"
        )


def _child(
    pen: ImageDraw.ImageDraw, x: int, base: int, shirt: str, skin: str
) -> tuple[int, int, int, int]:
    """Draw a child whose feet are at `base`, and return the edges of its head."""
    waist, neck = base - 48, base - 120
    head = (x - 32, neck - 64, x + 32, neck)
    pen.rectangle((x - 26, neck, x + 26, waist), shirt)
    pen.ellipse(head, skin)
    pen.chord(head, 205, 335, "#5a3820")
    pen.arc((x - 15, neck - 32, x + 15, neck - 10), 20, 160, "#701818", 5)
    for side in (-1, 1):
        pen.line((x + 14 * side, waist, x + 16 * side, base), "#3a3a44", 16)
        pen.line((x + 22 * side, neck + 8, x + 46 * side, waist - 14), shirt, 15)
        pen.ellipse((x + 12 * side - 5, neck - 40, x + 12 * side + 5, neck - 30), "black")
    return head
