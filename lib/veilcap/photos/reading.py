"""Reading a file, a PIL image or an array as a viewer shows it."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, TiffImagePlugin, UnidentifiedImageError
from PIL.ExifTags import Base

from veilcap.photos import colours, repair
from veilcap.photos.formats import readable_formats
from veilcap.photos.photo import MAX_PIXELS, Photo, Source, name_of
from veilcap.photos.strips import pixels_of
from veilcap.support.errors import UsageError, VeilcapError
from veilcap.support.files import PathLike

_LIMIT = f"the limit of {MAX_PIXELS // 10**6} megapixels"
_METADATA = ("exif", "xmp", "comment", "photoshop", "depth_images", "thumbnails")
_UPRIGHT = {  # what undoes each EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class NotAPicture(VeilcapError):
    """The file is in no format that can be read."""


def read_photo(source: Source, turn: bool = True, content: bytes | None = None) -> Photo:
    """Read a file, a PIL image, or an array of uint8, uint16, bool or floats in [0, 1].

    With `turn`, the picture is turned upright as its EXIF orientation says. `content` stands for
    the file's bytes.
    """
    if isinstance(source, Photo):
        return source
    if isinstance(source, np.ndarray):
        return _from_array(source)
    if not isinstance(source, PathLike | Image.Image):
        raise UsageError(f"a photo is a path, a PIL image or an array, not {type(source).__name__}")

    name = name_of(source)
    with _pillow_for(name):
        if isinstance(source, Image.Image):
            return _from_image(source, name, turn)
        if content is not None:
            return _from_file(io.BytesIO(content), name, turn)
        with Path(source).open("rb") as stream:
            return _from_file(stream, name, turn)


def read_rgb(source: Source) -> np.ndarray:
    """(H, W, 3) uint8, upright."""
    return read_photo(source).rgb


@contextmanager
def _pillow_for(name: str) -> Iterator[None]:
    """Pillow under our limit on pixels, with each of its errors as one line that names the file."""
    try:
        with _patched(Image, "MAX_IMAGE_PIXELS", MAX_PIXELS), warnings.catch_warnings():
            # Its remarks are on metadata, which no picture of ours shows.
            warnings.filterwarnings("ignore", module=r"PIL\.")
            yield
    except (VeilcapError, MemoryError):
        raise
    except UnidentifiedImageError:
        raise NotAPicture(f"{name}: not a picture, or not in a format that can be read") from None
    except Image.DecompressionBombError:
        raise VeilcapError(f"{name}: over {_LIMIT}") from None
    except Exception as error:  # on a damaged file, the decoders raise nearly every built-in type
        details = " ".join(str(error).split())
        cause = getattr(error, "strerror", None) or f"the picture is damaged ({details})"
        raise VeilcapError(f"{name}: {cause}") from error


@contextmanager
def _patched(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name, value)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def _check_size(width: int, height: int, name: str) -> None:
    if not width or not height:
        raise VeilcapError(f"{name}: the picture is empty")
    if width * height > MAX_PIXELS:
        raise VeilcapError(f"{name}: {width}x{height} is over {_LIMIT}")


def _from_array(array: np.ndarray) -> Photo:
    channels = array.shape[2] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or not 1 <= channels <= 4:
        raise UsageError(
            f"a photo's array has the shape (H, W) or (H, W, 1 to 4), not {array.shape}"
        )
    _check_size(array.shape[1], array.shape[0], name_of(array))

    pixels = np.atleast_3d(_in_eight_bits(array))
    if channels == 1:
        pixels = pixels[..., [0, 0, 0]]
    elif channels == 2:  # grey and alpha
        pixels = pixels[..., [0, 0, 0, 1]]
    lost = () if array.dtype in (np.uint8, bool) else ("precision beyond 8 bits",)
    return Photo(np.array(pixels, order="C"), None, lost)


def _in_eight_bits(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind == "u" and array.itemsize == 2:
        return ((array.astype(np.uint32) + 128) // 257).astype(np.uint8)
    if array.dtype.kind in "fb" and array.min() >= 0 and array.max() <= 1:
        return np.rint(array * np.float32(255)).astype(np.uint8)
    raise UsageError(
        f"a photo's array holds uint8, uint16 or floats in [0, 1], and this {array.dtype} does not"
    )


def _from_file(stream: IO[bytes], name: str, turn: bool) -> Photo:
    try:
        return _from_image(_opened(stream, name), name, turn)
    except Exception:
        if photo := _from_repaired(stream, name, turn):
            return photo
        raise


def _opened(stream: IO[bytes], name: str) -> Image.Image:
    image = Image.open(stream, formats=readable_formats())
    has_planes = getattr(image, "tag_v2", {}).get(Base.PlanarConfiguration) == 2
    if has_planes and image.mode in ("LA", "PA"):  # Pillow would lose the alpha
        raise VeilcapError(f"{name}: grey and alpha in separate planes; export it as a PNG")
    if has_planes:
        # Pillow's own decoder takes each plane of a TIFF for 8 bits. libtiff reads them rightly.
        stream.seek(0)
        with _patched(TiffImagePlugin, "READ_LIBTIFF", True):
            return Image.open(stream, formats=["TIFF"])
    return image


def _from_repaired(stream: IO[bytes], name: str, turn: bool) -> Photo | None:
    """The photo of a file that did not open, if its pixels are whole all the same."""
    for copies in repair.copies(stream):
        with suppress(Exception):
            images = [_opened(io.BytesIO(copy), name) for copy in copies]
            photo, *others = (_from_image(image, name, turn) for image in images)
            if not all(np.array_equal(photo.pixels, other.pixels) for other in others):
                continue
            was_stripped = len(copies[0]) <= stream.tell()
            if was_stripped and "metadata" not in photo.lost:
                return replace(photo, lost=(*photo.lost, "metadata"))
            return photo
    return None


def _from_image(image: Image.Image, name: str, turn: bool) -> Photo:
    _check_size(*image.size, name)
    _refuse_raw(image, name)
    layout = _stored_layout(image)
    has_frames = True
    with suppress(Exception):  # as viewers do, ignore later frames that cannot be read
        has_frames = getattr(image, "is_animated", False)
    _load(image)

    lost = _losses(image, layout, has_frames)
    upright = _UPRIGHT.get(_orientation(image)) if turn else None
    primaries = colours.primaries_of(image)
    is_unusual = colours.is_unusual(image)
    image, profile = colours.in_colour(image, layout, name)
    if is_unusual and not profile:
        lost.append("colour space, so its colours may look different")

    if upright is not None:
        image = image.transpose(upright)
    pixels = pixels_of(image)
    if primaries == colours.DISPLAY_P3 and not profile:
        pixels = colours.from_display_p3(pixels)
    return Photo(pixels, profile, tuple(lost))


def _refuse_raw(image: Image.Image, name: str) -> None:
    tags = getattr(image, "tag_v2", {})
    is_preview = tags.get(Base.NewSubfileType) in (1, 3, 5, 7)
    if is_preview or Base.DNGVersion in tags:
        raise VeilcapError(
            f"{name}: a camera's raw file, of which only the preview can be read; export it first"
        )


def _stored_layout(image: Image.Image) -> str:
    """How the file stores a pixel, such as "RGB;16B". Pillow forgets it on loading."""
    tiles = getattr(image, "tile", ())
    return str(tiles[0][3]) if tiles else ""


def _load(image: Image.Image) -> None:
    """Decode the pixels, past two faults in how Pillow turns a TIFF while it loads one."""
    # It would follow an orientation in the XMP, which viewers ignore.
    xmp = image.info.pop("xmp", None)
    # Given a name, it maps a file that lies on its side with the wrong width.
    with _patched(image, "filename", ""):
        image.load()
    if xmp:
        image.info["xmp"] = xmp


def _orientation(image: Image.Image) -> int:
    """That of the EXIF alone. `getexif` would also take one that an editor has left in the XMP."""
    with suppress(Exception):  # as viewers do, ignore EXIF that cannot be read
        exif = Image.Exif()
        exif.load(image.info["exif"])
        return int(exif[Base.Orientation])
    return 1


def _losses(image: Image.Image, layout: str, has_frames: bool) -> list[str]:
    """What the image holds beside 8 bits of one frame."""
    lost = []
    is_wide = image.mode[0] in "IF" or image.info.get("bit_depth", 8) > 8
    if is_wide or re.search(r";16|, 65535\)", layout):
        lost.append("precision beyond 8 bits")
    if has_frames:
        lost.append("further frames")
    has_text = not has_frames and getattr(image, "text", None)  # asking would decode every frame
    if has_text or image.format == "TIFF" or any(map(image.info.get, _METADATA)):
        lost.append("metadata")
    return lost
