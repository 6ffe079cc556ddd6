"""What sharing costs in bytes, and what a chat app leaves of a region.

FOLDER holds JPEG photos, at any depth.

python tests/benchmarks/sharing.py size FOLDER
python tests/benchmarks/sharing.py survive FOLDER
"""

import argparse
import hashlib
import io
import tempfile
import warnings
from collections import defaultdict
from importlib.metadata import version
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
from PIL import Image, ImageOps
from skimage.metrics import peak_signal_noise_ratio

import veilcap
from veilcap.support.files import write_json

RECORDS = Path(__file__).parents[2] / "figures" / "records" / "sharing"
PHONE = 4032, 3024
PHONE_FACE = 1700, 900, 600, 750
SIZE = 2400, 1800
REGION = 1000, 600, 1400, 1050  # left, top, right, bottom
BAR = 22  # in decibels
KINDS = "JPEG", "WEBP"
FILTERS = {each.name.lower(): each for each in Image.Resampling}
FILTERS |= {"opencv nearest": cv2.INTER_NEAREST, "opencv linear": cv2.INTER_LINEAR}
BEYOND = [(1080, "bicubic", "JPEG", 30), (900, "bicubic", "JPEG", 70), (720, "bicubic", "JPEG", 70)]


def enlarged(photo: Path, size: tuple[int, int]) -> Image.Image:
    """Softer than a photo that was taken at this size."""
    return ImageOps.fit(Image.open(photo).convert("RGB"), size)


def tiled(photo: Path, size: tuple[int, int]) -> Image.Image:
    """Mirrored outwards at its own size: busier than most photos that were taken at this size."""
    pixels = np.array(Image.open(photo).convert("RGB"))[: size[1], : size[0]]
    edges = [(more // 2, more - more // 2) for more in np.subtract(size[::-1], pixels.shape[:2])]
    return Image.fromarray(np.pad(pixels, [*edges, (0, 0)], "symmetric"))


def growth_percent(before: int, after: int) -> float:
    return round(100 * (after / before - 1), 1)


def sizes(photos: list[Path], scratch: Path) -> dict:
    pillow_heif.register_heif_opener()
    key = veilcap.keygen()
    heic = {"quality": 60, "enc_params": {"preset": "ultrafast"}}
    kinds = {
        "enlarged.jpg": (enlarged, {"quality": 90}, photos[::2]),
        "tiled.jpg": (tiled, {"quality": 90}, photos[1::2]),
        "enlarged.heic": (enlarged, heic, photos[::5]),
    }
    record = {}
    for name, (make, settings, chosen) in kinds.items():
        before = []
        after = []
        exact = 0
        for photo in chosen:
            original = scratch / name
            make(photo, PHONE).save(original, **settings)
            sent = veilcap.protect(original, key, boxes=[PHONE_FACE], find="none", size=2048)
            exact += veilcap.reveal(sent, key).content == original.read_bytes()
            before.append(original.stat().st_size)
            after.append(len(sent.content))
        record[name] = {
            "photos": len(chosen),
            "returned_byte_for_byte": exact,
            "bytes_before": sum(before),
            "bytes_after": sum(after),
            "growth_percent": growth_percent(sum(before), sum(after)),
            "largest_growth_percent": max(map(growth_percent, before, after)),
        }
    return {"settings": {"photo": PHONE, "size": 2048}, "kinds": record}


def chat(image: Image.Image, longest: int, resample: str, kind: str, quality: int) -> Image.Image:
    size = tuple(side * longest // max(image.size) for side in image.size)
    if resample.startswith("opencv"):
        pixels = cv2.resize(np.asarray(image), size, interpolation=FILTERS[resample])
        image = Image.fromarray(pixels)
    else:
        image = image.resize(size, FILTERS[resample])
    stream = io.BytesIO()
    image.save(stream, kind, quality=quality, method=2)
    return Image.open(stream)


def returned(photo: Image.Image, channels: list[tuple]) -> list[float]:
    """The region's PSNR after each channel, at the photo's own size; 0 where nothing returned."""
    key = veilcap.keygen()
    box = veilcap.Box.around(*REGION)
    protected = veilcap.protect(photo, key, boxes=[box], find="none", survive="jpeg")
    sent = Image.open(io.BytesIO(protected.content))
    clear = np.array(photo.crop(REGION))

    scores = []
    for channel in channels:
        try:
            back = Image.fromarray(veilcap.reveal(chat(sent, *channel), key).pixels)
        except veilcap.VeilcapError:
            scores.append(0.0)
            continue
        edges = tuple(edge * back.width / photo.width for edge in REGION)
        region = np.array(back.resize((box.w, box.h), box=edges))
        scores.append(round(peak_signal_noise_ratio(clear, region), 1))
    return scores


def promised_channels(number: int) -> list[tuple]:
    """Every filter and format at 1,080 px, where it is hardest. Larger sizes take them in turn."""
    channels = [(1080, name, kind, 70) for name, kind in product(FILTERS, KINDS)]
    turns = list(product(KINDS, FILTERS))
    for turn, side in enumerate((1081 + 7 * number, 1280, 1600, 2048), number):
        kind, name = turns[turn % len(turns)]
        channels.append((side, name, kind, 70))
    return channels


def survival(photos: list[Path]) -> dict:
    scores = defaultdict(list)
    for number, photo in enumerate(photos):
        channels = promised_channels(number)
        found = returned(enlarged(photo, SIZE), channels + BEYOND)
        worst = min(found[: len(channels)])
        scores[f"enlarged, the worst of {len(channels)} channels"].append(worst)
        for (side, _, _, quality), score in zip(BEYOND, found[len(channels) :], strict=True):
            scores[f"enlarged, {side} px at quality {quality}"].append(score)
        plain = [(1080, "bicubic", "JPEG", 70)]
        scores["tiled, 1080 px at quality 70"] += returned(tiled(photo, SIZE), plain)

    rows = {}
    for name, decibels in scores.items():
        rows[name] = {
            "returned": sum(map(bool, decibels)),
            "at_the_bar": int(sum(score >= BAR for score in decibels)),
            "median_db": round(float(np.median(decibels)), 1),
            "db": decibels,
        }
    settings = {"photo": SIZE, "region": REGION, "bar_db": BAR, "filters": list(FILTERS)}
    return {"settings": settings, "rows": rows}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["size", "survive"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=RECORDS)
    given = parser.parse_args()
    warnings.simplefilter("ignore", veilcap.VeilcapWarning)
    photos = sorted(given.folder.rglob("*.jpg"))
    photos = [photos[(2 * n + 1) * len(photos) // 40] for n in range(20)]
    with tempfile.TemporaryDirectory() as scratch:
        record = sizes(photos, Path(scratch)) if given.what == "size" else survival(photos)
    digest = hashlib.sha256(b"".join(photo.read_bytes() for photo in photos))
    record["data"] = {"photos": len(photos), "fingerprint": digest.hexdigest()[:16]}
    record["versions"] = {
        each: version(each) for each in ("veilcap", "pillow", "pyrage", "reedsolo")
    }
    write_json(given.output / f"{given.what}.json", record)
    print(record)


if __name__ == "__main__":
    main()
