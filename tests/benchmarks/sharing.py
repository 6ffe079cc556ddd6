"""What sharing costs in bytes, and what a chat app leaves of a region. FOLDER holds JPEG photos, at any depth.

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
PHONE, SIZE, REGION, BAR = (4032, 3024), (2400, 1800), (1000, 600, 1400, 1050), 22
FILTERS = {each.name.lower(): each for each in Image.Resampling}
FILTERS |= {"opencv nearest": cv2.INTER_NEAREST, "opencv linear": cv2.INTER_LINEAR}
BEYOND = [(1080, "bicubic", "JPEG", 30), (900, "bicubic", "JPEG", 70), (720, "bicubic", "JPEG", 70)]


def enlarged(photo: Path, size: tuple[int, int]) -> Image.Image:
    """Softer than a photo that was taken at this size."""
    return ImageOps.fit(Image.open(photo).convert("RGB"), size)


def tiled(photo: Path, size: tuple[int, int]) -> Image.Image:
    """Mirrored outwards at its own size: with more detail than most photos that were taken at this size."""
    pixels = np.array(Image.open(photo).convert("RGB"))[: size[1], : size[0]]
    edges = [(more // 2, more - more // 2) for more in np.subtract(size[::-1], pixels.shape[:2])]
    return Image.fromarray(np.pad(pixels, [*edges, (0, 0)], "symmetric"))


def sizes(photos: list[Path], scratch: Path) -> dict:
    pillow_heif.register_heif_opener()
    key, record = veilcap.keygen(), {}
    heic = {"quality": 60, "enc_params": {"preset": "ultrafast"}}
    kinds = {
        "enlarged.jpg": (enlarged, {"quality": 90}, photos[::2]),
        "tiled.jpg": (tiled, {"quality": 90}, photos[1::2]),
        "enlarged.heic": (enlarged, heic, photos[::5]),
    }
    for name, (make, settings, chosen) in kinds.items():
        before, after, exact = [], [], 0
        for photo in chosen:
            make(photo, PHONE).save(original := scratch / name, **settings)
            sent = veilcap.protect(
                original, key, boxes=[(1700, 900, 600, 750)], format="jpeg", size=2048
            )
            exact += veilcap.reveal(sent, key).content == original.read_bytes()
            before, after = [*before, original.stat().st_size], [*after, len(sent.content)]
        record[name] = {
            "photos": len(chosen),
            "returned_byte_for_byte": exact,
            "bytes_before": sum(before),
            "bytes_after": sum(after),
            "growth_percent": round(100 * (sum(after) / sum(before) - 1), 1),
            "largest_growth_percent": round(100 * float(max(np.divide(after, before)) - 1), 1),
        }
    return {"settings": {"photo": PHONE, "size": 2048}, "kinds": record}


def chat(image: Image.Image, longest: int, resample: str, kind: str, quality: int) -> Image.Image:
    size, stream = tuple(side * longest // max(image.size) for side in image.size), io.BytesIO()
    if resample.startswith("opencv"):
        image = Image.fromarray(
            cv2.resize(np.asarray(image), size, interpolation=FILTERS[resample])
        )
    else:
        image = image.resize(size, FILTERS[resample])
    image.save(stream, kind, quality=quality, method=2)
    return Image.open(stream)


def returned(photo: Image.Image, channels: list[tuple]) -> list[float]:
    """The region's PSNR after each channel, at the photo's own size; 0 where nothing returned."""
    key, (left, top, right, low), scores = veilcap.keygen(), REGION, []
    sent = veilcap.protect(
        photo,
        to=veilcap.recipient(key),
        boxes=[(left, top, right - left, low - top)],
        survive="jpeg",
    )
    sent = Image.open(io.BytesIO(sent.content))
    for channel in channels:
        try:
            back = Image.fromarray(veilcap.reveal(chat(sent, *channel), key).pixels)
        except veilcap.VeilcapError:
            scores.append(0.0)
            continue
        region = back.resize(
            (right - left, low - top), box=tuple(edge * back.width / photo.width for edge in REGION)
        )
        scores.append(
            round(peak_signal_noise_ratio(np.array(photo.crop(REGION)), np.array(region)), 1)
        )
    return scores


def survival(photos: list[Path]) -> dict:
    """Every filter and both formats at 1,080 px, where it is hardest; the larger sizes take the filters in turn."""
    scores, names = defaultdict(list), list(FILTERS)
    for n, photo in enumerate(photos):
        channels = [(1080, *each, 70) for each in product(FILTERS, ("JPEG", "WEBP"))]
        larger = enumerate((1081 + 7 * n, 1280, 1600, 2048), n)
        channels += [
            (side, names[k % len(names)], ("JPEG", "WEBP")[k // len(names) % 2], 70)
            for k, side in larger
        ]
        found = returned(enlarged(photo, SIZE), channels + BEYOND)
        scores[f"enlarged, the worst of {len(channels)} channels"].append(
            min(found[: len(channels)])
        )
        for (side, _, _, quality), score in zip(BEYOND, found[len(channels) :], strict=True):
            scores[f"enlarged, {side} px at quality {quality}"].append(score)
        scores["tiled, 1080 px at quality 70"] += returned(
            tiled(photo, SIZE), [(1080, "bicubic", "JPEG", 70)]
        )
    rows = {
        name: {"returned": sum(map(bool, each)), "at_the_bar": int(np.sum(np.array(each) >= BAR))}
        | {"median_db": round(float(np.median(each)), 1), "db": each}
        for name, each in scores.items()
    }
    return {
        "settings": {"photo": SIZE, "region": REGION, "bar_db": BAR, "filters": names},
        "rows": rows,
    }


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
