"""Small drawn scenes with true captions: a corpus that a tiny model learns while one watches."""

import json
import random
import tomllib
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from filelock import FileLock
from PIL import Image, ImageDraw, PngImagePlugin

from veilcap.data.corpus import Corpus, Example
from veilcap.data.readers import load_corpus
from veilcap.regions.boxes import Box
from veilcap.support.errors import UsageError
from veilcap.support.files import write_bytes, write_json
from veilcap.support.settings import Range, check_value

REVISION = 1  # raise it when the drawings or the captions change
PARTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
COLOURS = PARTS["colours"]
GROUNDS = PARTS["grounds"]
SKIES = PARTS["skies"]
_CANVAS = 256  # a scene is drawn this large and then shrunk, for smooth edges
_DARK = "#222222"


def draw_scenes(folder: str | Path, count: int, seed: int, size: int = 64) -> Corpus:
    """Write `count` scenes and a captions.csv into `folder`, unless it has them.

    A tenth of them is for dev, and a tenth for test.
    """
    check_value("count", count, Annotated[int, Range(3)])
    check_value("size", size, Annotated[int, Range(16)])
    folder = Path(folder)
    table = folder / "captions.csv"
    note = folder / ".scenes.json"
    settings = {"count": count, "seed": seed, "size": size, "revision": REVISION}
    paths = [folder / f"scene_{number:06}.png" for number in range(count)]

    with FileLock(folder / ".scenes.lock"):  # which makes the folder
        if table.exists():
            if not note.exists():
                raise UsageError(
                    f"{folder}: holds another corpus; draw the scenes into a folder of their own"
                )
            if json.loads(note.read_bytes()) == settings and all(path.exists() for path in paths):
                return load_corpus(table)
            table.unlink()  # it is written last, so that it vouches for the pictures
        write_json(note, settings)

        held_out = max(count // 10, 1)
        splits = ["train"] * (count - 2 * held_out) + ["dev"] * held_out + ["test"] * held_out
        rows = ["image,caption,split\r\n"]  # no caption has a comma or a quotation mark
        for path, split in zip(paths, splits, strict=True):
            rng = random.Random(f"{seed} {path.name}")
            for caption in _draw_scene(path, rng, size):
                rows.append(f"{path.name},{caption},{split}\r\n")
        write_bytes(table, "".join(rows).encode())
        return load_corpus(table)


def is_drawn(corpus: Corpus) -> bool:
    """Whether these are our scenes. Their files say so, as photos may have the same name."""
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


def _draw_scene(path: Path, rng: random.Random, size: int) -> list[str]:
    """Write one scene, and return its five captions."""
    colour, shirt = rng.choices(list(COLOURS), k=2)
    thing = rng.choice(PARTS["things"])
    ground = rng.choice(list(GROUNDS))
    sky = rng.choice(list(SKIES))

    picture = Image.new("RGB", (_CANVAS, _CANVAS), SKIES[sky])
    pen = ImageDraw.Draw(picture)
    horizon = rng.randint(125, 155)
    pen.rectangle((0, horizon, _CANVAS, _CANVAS), GROUNDS[ground])

    faces = []
    has_child = rng.random() < 0.6
    if has_child:  # the child stands on one side, and the thing on the other
        sides = [rng.randint(56, 72), rng.randint(184, 200)]
        child_x, x = rng.sample(sides, 2)
        feet = rng.randint(222, 246)
        skin = rng.choice(PARTS["skins"])
        head = _draw_child(pen, child_x, feet, COLOURS[shirt], skin)
        left, top, right, bottom = (edge * size / _CANVAS for edge in head)
        faces.append(Box.around(left, top, right, bottom, "face"))
        base = rng.randint(215, 245)
        radius = rng.randint(42, 52)
    else:  # the thing is larger, and near the middle
        x = rng.randint(80, 176)
        base = rng.randint(205, 240)
        radius = rng.randint(56, 70)
    _draw_thing(pen, thing, x, base, radius, COLOURS[colour])

    notes = PngImagePlugin.PngInfo()
    notes.add_text("faces", json.dumps([asdict(face) for face in faces]))
    picture.resize((size, size), Image.Resampling.BOX).save(path, pnginfo=notes)

    when = "at night" if sky == "night" else "in the daytime"
    templates = PARTS["with_child"] if has_child else PARTS["without_child"]
    return [
        template.format(shirt=shirt, colour=colour, thing=thing, ground=ground, when=when)
        for template in rng.sample(templates, 5)
    ]


def _draw_thing(
    pen: ImageDraw.ImageDraw, thing: str, x: int, base: int, radius: int, colour: str
) -> None:
    """Draw a ball, a box or a tent that stands at (x, base)."""
    left = x - radius
    right = x + radius
    top = base - 2 * radius
    if thing == "ball":
        pen.ellipse((left, top, right, base), colour)
        shine = (left + 14, top + 14, right - 14, base - 14)
        pen.arc(shine, 190, 260, "white", width=9)
    elif thing == "box":
        pen.rectangle((left, top, right, base), colour, _DARK, width=5)
        lid = top + radius // 2
        pen.line((left, lid, right, lid), _DARK, width=5)
    else:
        pen.polygon([(left, base), (x, top), (right, base)], colour)
        half_door = radius // 3
        pen.polygon([(x - half_door, base), (x, base - radius), (x + half_door, base)], _DARK)


def _draw_child(
    pen: ImageDraw.ImageDraw, x: int, feet: int, shirt: str, skin: str
) -> tuple[int, int, int, int]:
    """Draw a child who stands at (x, feet), and return the edges of the head."""
    waist = feet - 48
    neck = feet - 120
    head = (x - 32, neck - 64, x + 32, neck)
    mouth = (x - 15, neck - 32, x + 15, neck - 10)
    pen.rectangle((x - 26, neck, x + 26, waist), shirt)
    pen.ellipse(head, skin)
    pen.chord(head, 205, 335, "#5a3820")  # the hair
    pen.arc(mouth, 20, 160, "#701818", width=5)
    for side in (-1, 1):
        leg = (x + 14 * side, waist, x + 16 * side, feet)
        arm = (x + 22 * side, neck + 8, x + 46 * side, waist - 14)
        eye = x + 12 * side
        pen.line(leg, "#3a3a44", width=16)
        pen.line(arm, shirt, width=15)
        pen.ellipse((eye - 5, neck - 40, eye + 5, neck - 30), "black")
    return head
