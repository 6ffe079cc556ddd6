"""Bringing a picture of any mode, depth and colour space to 8-bit RGB or RGBA."""

import io
import re
from typing import Any

import numpy as np
from PIL import Image, ImageCms
from PIL.ExifTags import Base

from veilcap.support.errors import VeilcapError

MAX_PROFILE = 1_000_000  # Pillow will not reopen a PNG whose profile is much larger

# Numbers among the colour primaries of ITU-T H.273.
DISPLAY_P3 = 12
_LIKE_SRGB = (1, 2, 5, 6)
_SRGB_GAMMA = 0.45

_P3_TO_SRGB = (  # on linear light
    (1.2249, -0.2249, 0.0),
    (-0.0421, 1.0421, 0.0),
    (-0.0196, -0.0786, 1.0982),
)
_SPACE_OF_MODE = {"1": b"GRAY", "L": b"GRAY", "LA": b"GRAY", "CMYK": b"CMYK"}
_MODE_OF_SPACE = {b"GRAY": "L", b"CMYK": "CMYK"}


def primaries_of(image: Image.Image) -> int:
    """A HEIF may name its colours by number, in the place of a profile."""
    named = image.info.get("nclx_profile") or {}
    return int(named.get("color_primaries", 1))


def is_unusual(image: Image.Image) -> bool:
    """Whether a number or a PNG's gamma names a colour space that we cannot convert."""
    gamma = image.info.get("gamma", _SRGB_GAMMA)
    return primaries_of(image) not in (*_LIKE_SRGB, DISPLAY_P3) or abs(gamma - _SRGB_GAMMA) > 0.02


def from_display_p3(pixels: np.ndarray) -> np.ndarray:
    """Convert uint8 (H, W, 3 or 4) from most phones' colours to sRGB, in place."""
    levels = np.arange(256) / 255
    # The two spaces share this curve from a level to linear light.
    linear = np.where(levels > 0.04045, ((levels + 0.055) / 1.055) ** 2.4, levels / 12.92)
    midpoints = (linear[1:] + linear[:-1]) / 2
    for row in pixels:
        light = linear[row[:, :3]] @ np.transpose(_P3_TO_SRGB)
        row[:, :3] = np.searchsorted(midpoints, light)
    return pixels


def in_colour(image: Image.Image, layout: str, name: str) -> tuple[Image.Image, bytes | None]:
    """The image in mode RGB or RGBA, and the profile that then describes it."""
    profile = image.info.get("icc_profile")
    transparent = image.info.get("transparency")
    if image.mode[0] in "IF":
        image = _from_wide_grey(image, layout, name)
    elif transparent is not None and layout in ("L;2", "L;4", "RGB;16B"):
        image = image.copy()
        image.info["transparency"] = _in_eight_bits(transparent, layout)

    mode = "RGBA" if image.has_transparency_data else "RGB"
    usable_spaces = _SPACE_OF_MODE.get(image.mode), b"RGB "
    if not isinstance(profile, bytes) or _space(profile) not in usable_spaces:
        profile = None  # viewers, too, ignore a profile that they cannot use
    elif _space(profile) != b"RGB " or len(profile) > MAX_PROFILE:
        image = to_srgb(image, profile, mode)
        profile = None
    if image.mode != mode:
        image = image.convert(mode)
    return image, profile


def to_srgb(image: Image.Image, profile: bytes, mode: str) -> Image.Image:
    """The image in sRGB, with its alpha if `mode` is RGBA. A broken profile is ignored."""
    stored = image.convert(_MODE_OF_SPACE.get(_space(profile), "RGB"))
    srgb = ImageCms.createProfile("sRGB")
    try:
        shown = ImageCms.profileToProfile(stored, io.BytesIO(profile), srgb, outputMode="RGB")
    except ImageCms.PyCMSError:
        return image
    shown = shown or stored
    if stored.mode == "L":  # rounding would tint it
        shown = shown.convert("L").convert("RGB")
    if mode == "RGBA":
        shown.putalpha(image.convert("RGBA").getchannel("A"))
    return shown


def _space(profile: bytes) -> bytes:
    """The colour space that an ICC profile is for."""
    return profile[16:20]


def _in_eight_bits(transparent: Any, layout: str) -> Any:
    """A PNG's transparent colour. Pillow scales the pixels to 8 bits, and not this value."""
    if layout == "RGB;16B":
        return tuple(part >> 8 for part in transparent)
    step = 85 if layout == "L;2" else 17
    return min(transparent * step, 255)


def _from_wide_grey(image: Image.Image, layout: str, name: str) -> Image.Image:
    """Scale integers or floats to 8 bits, which Pillow's own conversion would clip at 255."""
    values = np.nan_to_num(np.asarray(image))
    if "I;12" in layout:
        white = 4095
    elif re.search(r"I;16[BN]?S", layout) and values.min() >= 0:  # signed
        white = 32767
    elif ";16" in image.mode or image.format in ("PNG", "PPM"):
        white = 65535
    else:
        white = _guess_white(values, name)
    white_is_zero = getattr(image, "tag_v2", {}).get(Base.PhotometricInterpretation) == 0
    if white_is_zero:
        values = white - values

    levels = np.rint(values * np.float32(255 / white))
    grey = Image.fromarray(levels.astype(np.uint8))
    transparent = image.info.get("transparency")
    if transparent is not None:
        grey.putalpha(Image.fromarray(values != transparent))
    return grey


def _guess_white(values: np.ndarray, name: str) -> int:
    """Floats and 32-bit integers do not say what is white, and a wrong guess ruins the picture."""
    low = values.min()
    high = values.max()
    for darkest, white in ((0, 1), (16, 255), (4096, 65535)):
        if low >= 0 and darkest <= high <= white:
            return white
    raise VeilcapError(
        f"{name}: its values run from {low:g} to {high:g}, on no known scale; "
        "export it in 8 or 16 bits"
    )
