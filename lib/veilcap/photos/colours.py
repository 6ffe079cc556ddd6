"""Bringing a picture of any mode, depth and colour space to 8-bit RGB or RGBA."""

import io
from contextlib import suppress

import numpy as np
from PIL import Image, ImageCms

from veilcap.support.errors import VeilcapError

MAX_PROFILE = 1_000_000  # Pillow will not reopen a PNG whose profile is much larger
_PHOTOMETRIC_TAG = 0x0106
DISPLAY_P3 = 12  # its number among the colour primaries of ITU-T H.273
_TO_SRGB = (
    (1.2249, -0.2249, 0.0),
    (-0.0421, 1.0421, 0.0),
    (-0.0196, -0.0786, 1.0982),
)  # on linear light


def from_display_p3(pixels: np.ndarray) -> np.ndarray:
    """Convert uint8 (H, W, 3 or 4) from most phones' colours to sRGB, in place. The two share their transfer curve."""
    levels = np.arange(256) / 255
    linear = np.where(levels > 0.04045, ((levels + 0.055) / 1.055) ** 2.4, levels / 12.92)
    midpoints = (linear[1:] + linear[:-1]) / 2
    for row in pixels:
        row[:, :3] = np.searchsorted(midpoints, linear[row[:, :3]] @ np.transpose(_TO_SRGB))
    return pixels


def in_colour(image: Image.Image, layout: str, name: str) -> tuple[Image.Image, bytes | None]:
    """The image in mode RGB or RGBA, and the profile that then describes it."""
    profile, clear = image.info.get("icc_profile") or None, image.info.get("transparency")
    if image.mode[0] in "IF":  # Pillow's own conversion clips these at 255
        values = np.nan_to_num(np.asarray(image))
        top = (
            65535 if ";16" in image.mode or image.format in ("PNG", "PPM") else _white(values, name)
        )
        top = 4095 if "I;12" in layout else top
        values = (
            top - values if getattr(image, "tag_v2", {}).get(_PHOTOMETRIC_TAG) == 0 else values
        )  # white is zero
        image = Image.fromarray(np.rint(values * np.float32(255 / top)).astype(np.uint8))
        if clear is not None:
            image.putalpha(Image.fromarray(values != clear))
    elif clear is not None and layout in (
        "L;2",
        "L;4",
        "RGB;16B",
    ):  # Pillow scales the pixels, and not this value
        image = image.copy()
        scaled = (
            tuple(part >> 8 for part in clear)
            if image.mode == "RGB"
            else clear * (85 if layout == "L;2" else 17)
        )
        image.info["transparency"] = scaled if image.mode == "RGB" else min(scaled, 255)
    mode = "RGBA" if image.has_transparency_data else "RGB"
    space = {"1": b"GRAY", "L": b"GRAY", "LA": b"GRAY", "CMYK": b"CMYK"}.get(image.mode)
    if not isinstance(profile, bytes) or profile[16:20] not in (space, b"RGB "):
        profile = None  # viewers, too, ignore a profile that they cannot use
    elif profile[16:20] != b"RGB " or len(profile) > MAX_PROFILE:
        image, profile = to_srgb(image, profile, mode), None
    return image if image.mode == mode else image.convert(mode), profile


def _white(values: np.ndarray, name: str) -> int:
    """The value of white among floats or 32-bit integers, which do not say. A wrong guess would ruin the picture."""
    low, high = values.min(), values.max()
    for darkest, white in ((0, 1), (16, 255), (4096, 65535)):
        if low >= 0 and darkest <= high <= white:
            return white
    raise VeilcapError(
        f"{name}: its values run from {low:g} to {high:g}, on no known scale; export it in 8 or 16 bits"
    )


def to_srgb(image: Image.Image, profile: bytes, mode: str) -> Image.Image:
    colours = image.convert({b"GRAY": "L", b"CMYK": "CMYK"}.get(profile[16:20], "RGB"))
    with suppress(ImageCms.PyCMSError):
        srgb = ImageCms.createProfile("sRGB")
        shown = (
            ImageCms.profileToProfile(colours, io.BytesIO(profile), srgb, outputMode="RGB")
            or colours
        )
        shown = (
            shown.convert("L").convert("RGB") if colours.mode == "L" else shown
        )  # rounding would tint it
        if mode == "RGBA":
            shown.putalpha(image.convert("RGBA").getchannel("A"))
        return shown
    return image
