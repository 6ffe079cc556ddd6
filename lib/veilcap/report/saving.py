"""The one place where a table or a figure becomes files. They hold no date and no version."""

import io
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from PIL import Image

from veilcap.report.tables import Table
from veilcap.support.files import write_bytes

_NO_METADATA = {"Creator": None, "Producer": None, "CreationDate": None}


def save(made: Table | Figure, stem: Path) -> list[Path]:
    """Write a table as Markdown and LaTeX, or a figure as PNG and PDF, and return the paths."""
    return write_files(rendered(made, stem.name), stem)


def rendered(made: Table | Figure, name: str = "") -> dict[str, bytes]:
    """The content of each file, by its suffix. The name is for a table's label in LaTeX."""
    if isinstance(made, Table):
        return {".md": made.markdown().encode(), ".tex": made.latex(name).encode()}
    photos = []
    for axes in made.axes:
        photos += [image for image in axes.images if len(image.get_shape()) == 3]
    png = _png(made, has_photos=bool(photos))
    for photo in photos:
        _shrink(photo, made.dpi)
    pdf = io.BytesIO()
    made.savefig(pdf, format="pdf", metadata=_NO_METADATA)
    return {".png": png, ".pdf": pdf.getvalue()}


def write_files(contents: dict[str, bytes], stem: Path) -> list[Path]:
    paths = []
    for suffix, content in contents.items():
        path = stem.with_name(stem.name + suffix)
        write_bytes(path, content)
        paths.append(path)
    return paths


def _png(figure: Figure, has_photos: bool) -> bytes:
    """To keep the file small, photos get fewer dots an inch, and a plot gets a palette."""
    drawn = io.BytesIO()
    uncompressed = {"compress_level": 0}  # as it is read back at once
    figure.savefig(drawn, format="png", dpi=120 if has_photos else None, pil_kwargs=uncompressed)
    picture = Image.open(drawn).convert("RGB")
    picture = picture.point(lambda level: round(level / 5) * 5)  # fewer levels compress better
    if not has_photos:
        picture = picture.quantize()
    smaller = io.BytesIO()
    picture.save(smaller, "PNG")
    return smaller.getvalue()


def _shrink(photo: AxesImage, dpi: float) -> None:
    """To keep a PDF small, give the photo a palette and at most 150 dots an inch."""
    pixels = photo.to_rgba(np.asanyarray(photo.get_array()), bytes=True)
    picture = Image.fromarray(pixels).convert("RGB")
    longer_side = min(320, 150 * max(photo.axes.bbox.size) / dpi)
    picture.thumbnail((longer_side, longer_side))
    with_palette = picture.quantize().convert("RGB")
    photo.set(data=np.array(with_palette), interpolation="none")
