"""Reading pictures as a viewer shows them, and writing them with nothing but their pixels and colour profile."""

import functools
import io
import os
import re
import warnings
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Self

import numpy as np
from PIL import Image, PngImagePlugin, UnidentifiedImageError

from veilcap.photos import repair
from veilcap.photos.colours import DISPLAY_P3, from_display_p3, in_colour
from veilcap.support.errors import UsageError, VeilcapError
from veilcap.support.files import PathLike, Paths, as_paths
from veilcap.support.progress import log

Chunk = tuple[bytes, bytes]  # a PNG chunk's type and data

MAX_PIXELS = 250_000_000

# Named, so that a "photo" never reaches a decoder such as EPS, which runs another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000")
SUFFIXES = tuple(
    f".{kind}" for kind in "jpg jpeg png webp heic heif avif tif tiff bmp gif ppm jp2".split()
)  # noqa: SIM905
_VIDEOS = {".mov", ".mp4", ".m4v", ".avi", ".mkv", ".webm", ".3gp", ".mts", ".mpg", ".wmv"}
_METADATA = {"exif", "xmp", "comment", "photoshop", "depth_images", "thumbnails"}
_ORIENTATION_TAG, _SUBFILE_TAG, _DNG_TAG = 0x0112, 0x00FE, 0xC612
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True, eq=False)
class Photo:
    """Upright uint8 `pixels`, (H, W, 3) or with alpha (H, W, 4). `lost` names what else the source held."""

    pixels: np.ndarray = field(repr=False)
    profile: bytes | None = field(default=None, repr=False)
    lost: tuple[str, ...] = ()

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self.pixels.shape[1], self.pixels.shape[0]

    @property
    def rgb(self) -> np.ndarray:
        """(H, W, 3) uint8 in the photo's own colour space, with white behind whatever is transparent."""
        return self.pixels if self.pixels.shape[2] == 3 else self.on("white")

    def on(self, colour: str) -> np.ndarray:
        """A photo with alpha, on a page of this colour."""
        image, page = Image.fromarray(self.pixels), Image.new("RGB", self.size, colour)
        page.paste(image, mask=image)
        return np.array(page)

    @property
    def mask(self) -> np.ndarray:
        """(H, W), true where the pixels are encrypted: in a plain photo, nowhere."""
        return np.zeros(self.pixels.shape[:2], bool)

    @property
    def chunks(self) -> tuple[Chunk, ...]:
        """The private chunks that are written with the pixels."""
        return ()

    @property
    def is_complex(self) -> bool:
        """Whether its regions hold DRPE's complex values, of which the pixels show only a part."""
        return False

    def real_and_imaginary(
        self, top: int = 0, bottom: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Paper 1's two pictures, or some of their rows, float32 (H, W, 3) in [0, 1]. Here both are what is seen."""
        real = Photo(self.pixels[top:bottom]).rgb / np.float32(255)
        return real, real.copy()

    @property
    def outside(self) -> np.ndarray:
        """(H, W), true where the pixels are neither encrypted nor in any way transparent."""
        return ~self.mask & (self.pixels[..., 3:] == 255).all(2)

    def with_outside(self, rgb: np.ndarray) -> Self:
        """A copy that shows this (H, W, 3) uint8 picture wherever it is `outside`."""
        if rgb.dtype != np.uint8 or rgb.shape != (*self.pixels.shape[:2], 3):
            raise UsageError(
                f"expected uint8 of shape {(*self.pixels.shape[:2], 3)}, not {rgb.dtype} of {rgb.shape}"
            )
        pixels = self.pixels.copy()
        np.copyto(pixels[..., :3], rgb, where=self.outside[..., None])
        return replace(self, pixels=pixels)


Source = PathLike | Image.Image | np.ndarray | Photo


class NotAPicture(VeilcapError):
    """The file is in no format that can be read."""


def name_of(source: Source) -> str:
    """What a message or a regions file calls this photo. A PIL image remembers its file."""
    path = source if isinstance(source, PathLike) else getattr(source, "filename", None)
    return "the image" if path in (None, "") else os.fsdecode(path)


def read_photo(source: Source, turn: bool = True, content: bytes | None = None) -> Photo:
    """Read a file, a PIL image, or an array of uint8, uint16, bool or floats in [0, 1].

    With `turn`, the picture is turned upright as its EXIF orientation says. `content` stands for the file's bytes.
    """
    if isinstance(source, Photo):
        return source
    if isinstance(source, np.ndarray):
        return _from_array(source)
    if not isinstance(source, PathLike | Image.Image):
        raise UsageError(f"a photo is a path, a PIL image or an array, not {type(source).__name__}")
    name = name_of(source)
    try:
        with _patched(Image, "MAX_IMAGE_PIXELS", MAX_PIXELS), warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", module=r"PIL\."
            )  # its remarks are on metadata that we drop anyway
            if isinstance(source, Image.Image):
                return _from_image(source, name, turn)
            with Path(source).open("rb") if content is None else io.BytesIO(content) as stream:
                return _from_file(stream, name, turn)
    except (VeilcapError, MemoryError):
        raise
    except UnidentifiedImageError:
        raise NotAPicture(f"{name}: not a picture, or not in a format that can be read") from None
    except Image.DecompressionBombError:
        raise VeilcapError(f"{name}: over the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except (
        Exception
    ) as error:  # on a damaged file, Pillow's decoders raise nearly every built-in type
        cause = (
            getattr(error, "strerror", None)
            or f"the picture is damaged ({' '.join(str(error).split())})"
        )
        raise VeilcapError(f"{name}: {cause}") from error


def read_rgb(source: Source) -> np.ndarray:
    """(H, W, 3) uint8, upright."""
    return read_photo(source).rgb


def list_photos(
    paths: Paths, recursive: bool = False, output: PathLike | None = None
) -> dict[Path, Path]:
    """Each file once, with the subfolder that it was found in. A folder stands for its pictures, hidden files aside.

    A named file is listed whether or not it exists, so that it fails by itself when it is read. What is left out is
    logged. `recursive` enters neither links nor the `output` folder.
    """
    formats = {*_formats(), "MPO"}
    suffixes = {suffix for suffix, name in Image.registered_extensions().items() if name in formats}
    found: dict[str, tuple[Path, Path]] = {}

    def sort(folder: Path) -> Iterator[tuple[str, Path]]:
        for file in sorted(file for file in folder.iterdir() if not file.name.startswith(".")):
            if not file.is_dir():
                suffix = file.suffix.lower()
                yield (
                    "photos"
                    if suffix in suffixes
                    else "videos"
                    if suffix in _VIDEOS
                    else "other files",
                    file,
                )
            elif not recursive or file.is_symlink() or not os.access(file, os.R_OK | os.X_OK):
                yield "folders" if recursive else "folders, which --recursive enters", file
            elif output and file.resolve() == Path(output).resolve():
                yield "the output folder", file
            else:
                yield from sort(file)

    for path in as_paths(paths):
        kinds = defaultdict(list)
        for kind, file in sort(path) if path.is_dir() else [("photos", path)]:
            kinds[kind].append(file)
        if not (inside := kinds.pop("photos", None)):
            raise UsageError(
                f"{path}: no photos in this folder (only --recursive enters the folders inside it)"
            )
        for kind, files in kinds.items():
            log.info("left out %s (%d): %s", kind, len(files), ", ".join(map(str, files)))
        for file in inside:
            found.setdefault(
                os.path.normcase(file.absolute()), (file, file.relative_to(path).parent)
            )
    return dict(found.values())


def encode_png(photo: Photo) -> bytes:
    """A PNG of the pixels and the colour profile. Private chunks go after the pixels, where no viewer minds them."""
    image, extra, stream = Image.fromarray(photo.pixels), PngImagePlugin.PngInfo(), io.BytesIO()
    for kind, data in photo.chunks:
        extra.add(kind, data, after_idat=True)
    # On photos, run-length coding is several times faster than zlib's default search, and about as small.
    image.save(stream, "PNG", icc_profile=photo.profile, pnginfo=extra, compress_type=zlib.Z_RLE)
    return stream.getvalue()


def encode_jpeg(photo: Photo) -> bytes:
    """At a quality that changes little, with the colours at full resolution."""
    Image.fromarray(photo.rgb).save(
        stream := io.BytesIO(), "JPEG", quality=95, subsampling=0, icc_profile=photo.profile
    )
    return stream.getvalue()


def check_size(width: int, height: int, name: str) -> None:
    if not width or not height:
        raise VeilcapError(f"{name}: the picture is empty")
    if width * height > MAX_PIXELS:
        raise VeilcapError(
            f"{name}: {width}x{height} is over the limit of {MAX_PIXELS // 10**6} megapixels"
        )


@functools.cache
def _formats() -> tuple[str, ...]:
    import pillow_heif

    pillow_heif.register_heif_opener()
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


@contextmanager
def _patched(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name, value)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def _from_array(array: np.ndarray) -> Photo:
    if array.ndim not in (2, 3) or (array.ndim == 3 and not 1 <= array.shape[2] <= 4):
        raise UsageError(
            f"a photo's array has the shape (H, W) or (H, W, 1 to 4), not {array.shape}"
        )
    check_size(array.shape[1], array.shape[0], name_of(array))
    lost: tuple[str, ...] = () if array.dtype in (np.uint8, bool) else ("precision beyond 8 bits",)
    if array.dtype.kind == "u" and array.itemsize == 2:
        array = ((array.astype(np.uint32) + 128) // 257).astype(np.uint8)
    elif array.dtype.kind in "fb" and array.min() >= 0 and array.max() <= 1:
        array = np.rint(array * np.float32(255)).astype(np.uint8)
    elif array.dtype != np.uint8:
        raise UsageError(
            f"a photo's array holds uint8, uint16 or floats in [0, 1], and this {array.dtype} does not"
        )
    array = np.atleast_3d(array)
    if array.shape[2] < 3:
        array = array[..., [0, 0, 0, 1][: array.shape[2] + 2]]
    return Photo(np.array(array, order="C"), None, lost)


def _from_file(stream: IO[bytes], name: str, turn: bool) -> Photo:
    def read(stream: IO[bytes]) -> Photo:
        return _from_image(Image.open(stream, formats=_formats()), name, turn)

    try:
        return read(stream)
    except Exception:
        for copies in repair.copies(stream):
            with suppress(Exception):
                photo, *others = (read(io.BytesIO(copy)) for copy in copies)
                if all(np.array_equal(photo.pixels, other.pixels) for other in others):
                    dropped = (
                        ("metadata",)
                        if len(copies[0]) <= stream.tell() and "metadata" not in photo.lost
                        else ()
                    )
                    return replace(photo, lost=photo.lost + dropped)
        raise


def _from_image(image: Image.Image, name: str, turn: bool) -> Photo:
    check_size(*image.size, name)
    tags = getattr(image, "tag_v2", {})
    if tags.get(_SUBFILE_TAG) in (1, 3, 5, 7) or _DNG_TAG in tags:
        raise VeilcapError(
            f"{name}: a camera's raw file, of which only the preview can be read; export it first"
        )
    layout = "".join(
        str(tile[3]) for tile in getattr(image, "tile", ())[:1]
    )  # Pillow forgets it on loading
    if not isinstance(
        xmp := image.info.get("xmp", b""), bytes
    ):  # as in some TIFFs, which Pillow then fails to load
        image.info["xmp"] = str(xmp).encode()
    move, tagged, animated = None, True, True
    with suppress(Exception):  # as viewers do, ignore later frames and EXIF that cannot be read
        animated = getattr(image, "is_animated", False)
    with _patched(
        image, "filename", ""
    ):  # given a name, Pillow maps a TIFF that is on its side with the wrong width
        image.load()
    with suppress(Exception):
        move, tagged = _UPRIGHT.get(image.getexif().get(_ORIENTATION_TAG, 1)), bool(image.getexif())
    deep = (
        re.search(r";16|, 65535\)", layout)
        or image.mode[0] in "IF"
        or image.info.get("bit_depth", 8) > 8
    )
    losses = {
        "precision beyond 8 bits": deep,
        "further frames": animated,
        "metadata": tagged
        or any(map(image.info.get, _METADATA))
        or (not animated and getattr(image, "text", None)),
    }
    # Without a profile, HEIF may name its colours by number (1 and 2 are sRGB and unknown), and PNG by a gamma.
    primaries = (image.info.get("nclx_profile") or {}).get("color_primaries", 1)
    unusual = (
        primaries not in (1, 2, 5, 6, DISPLAY_P3)
        or abs(image.info.get("gamma", 0.45) - 0.45) > 0.02
    )
    image, profile = in_colour(image, layout, name)
    losses["colour space, so its colours may look different"] = unusual and not profile
    if turn and move is not None:
        image = image.transpose(move)
    pixels = (
        from_display_p3(np.array(image))
        if primaries == DISPLAY_P3 and not profile
        else np.array(image)
    )
    return Photo(pixels, profile, tuple(what for what, held in losses.items() if held))
