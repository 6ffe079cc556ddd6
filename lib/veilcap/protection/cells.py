"""Regions carried in the visible pixels: compressed, encrypted, given parity, and drawn as dark and light cells.

The cells lie on a grid over the whole picture, so they keep their places when it is resized. A patch is a box of cells.
Two marks show the corners of the first patch, which says where the others are.
"""

import bisect
import hashlib
import io
import secrets
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import astuple
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from reedsolo import ReedSolomonError, RSCodec

from veilcap.photos import Photo, read_photo
from veilcap.protection.container import damaged
from veilcap.protection.keys import Keyring
from veilcap.regions.boxes import Box, Size, union
from veilcap.support.errors import NotProtected, VeilcapError, VeilcapWarning, check_format

VERSION = 1
CELLS, GREY, SWING = (
    640,
    128,
    88,
)  # along the longer side, so 1.7 px each in a picture of 1,080; their grey levels
WORD, PARITY = 255, 32  # Reed-Solomon puts right 16 wrong bytes in each 255
MARK, MATCH = 12, 0.6  # a mark's side, and the correlation at which it is found
MARKS = np.unpackbits(
    np.frombuffer(hashlib.sha512(b"veilcap/v1/marks").digest()[:36], np.uint8)
).reshape(2, MARK, MARK)
DETAIL, GUTTER = (
    2,
    2,
)  # the most pixels that a cell is compressed from, and the cells between patches on the sheet
LEAST_BYTES, BLURRED = (
    200,
    24,
)  # for all regions together; with fewer cells across, a region returns as a blur
_HEAD, _PATCH = (
    struct.Struct(">BHH"),
    struct.Struct(">4H"),
)  # version, patches, the message's length; x, y, w, h


def carry(
    photo: Image.Image, cover: np.ndarray, boxes: Sequence[Box], keys: Keyring, name: str
) -> list[Box]:
    """Draw cells over the boxes of the `cover`, which is the photo at any size, and say what they cover there."""
    shape = grid(size := (cover.shape[1], cover.shape[0]))
    wanted = [box.scaled(size, shape) for box in boxes]
    # pyrage pads its header at random: allow for a short one, and encrypt until it comes.
    overhead = min(len(keys.encrypt(b"")) for _ in range(1 if keys.phrase else 16))
    patches, room = lay_out(wanted, shape, overhead + LEAST_BYTES, name)
    if small := sum(min(patch.w, patch.h) < BLURRED for patch in wanted):
        warnings.warn(
            f"{name}: {small} of its regions are so small that only a blur will return",
            VeilcapWarning,
            2,
        )
    clear = np.asarray(photo.resize((DETAIL * shape[0], DETAIL * shape[1])))
    crops = [clear[patch.scaled((1, 1), (DETAIL, DETAIL)).slices] for patch in patches]
    tallest, sides = (
        max(map(len, crops)),
        (DETAIL * GUTTER // 2,) * 2,
    )  # repeated edges cost almost no bytes
    sheet = np.hstack(
        [np.pad(crop, ((0, tallest - len(crop)), sides, (0, 0)), "edge") for crop in crops]
    )
    plain = compressed(Image.fromarray(sheet), room - overhead).ljust(room - overhead, b"\0")
    while len(message := keys.encrypt(plain)) > room:
        continue
    return draw(cover, patches, message)


def recover(photo: Photo, keys: Keyring, name: str) -> Photo:
    """The photo as it arrived, with a likeness of each region in the place of its cells."""
    patches, shape, message = read(photo.rgb, name)
    sheet, picture = (
        read_photo(name, content=keys.decrypt(message, name)),
        Image.fromarray(photo.rgb),
    )
    lefts = np.cumsum([0] + [patch.w + GUTTER for patch in patches])
    scale = np.divide(sheet.size, (lefts[-1], max(patch.h for patch in patches)))
    padded = Image.fromarray(
        np.pad(sheet.rgb, ((4, 4), (4, 4), (0, 0)), "edge")
    )  # whole pixels overhang the cells
    for left, patch in zip(lefts + GUTTER / 2, patches, strict=False):
        x, y, w, h, *_ = astuple(patch.scaled(shape, photo.size))
        part = (
            np.divide([(x, y), (x + w, y + h)], photo.size) * shape + (left - patch.x, -patch.y)
        ) * scale + 4
        picture.paste(padded.resize((w, h), Image.Resampling.LANCZOS, tuple(part.flat)), (x, y))
    warnings.warn(
        "what --survive carried is a likeness of the regions, not the original", VeilcapWarning, 2
    )
    return Photo(np.array(picture), photo.profile)


def compressed(picture: Image.Image, room: int) -> bytes:
    """The largest WebP of the picture that fits in so many bytes."""

    def webp(width: int) -> bytes:
        stream, size = io.BytesIO(), (width, max(round(picture.height * width / picture.width), 1))
        picture.resize(size, Image.Resampling.LANCZOS).save(stream, "WEBP", quality=30, method=6)
        return stream.getvalue()

    return webp(
        bisect.bisect(
            range(1, min(picture.width, 16383) + 1), room, key=lambda width: len(webp(width))
        )
    )


def grid(size: Size) -> Size:
    """The numbers of columns and rows."""
    return max(round(CELLS * size[0] / max(size)), 1), max(round(CELLS * size[1] / max(size)), 1)


def lay_out(wanted: Sequence[Box], shape: Size, needed: int, name: str) -> tuple[list[Box], int]:
    """The patches, and the bytes that they carry. The largest comes first, and grows until that is what is `needed`."""
    first, *others = sorted(wanted, key=lambda patch: -patch.w * patch.h)
    head = _HEAD.size + _PATCH.size * len(wanted)
    while True:
        own, rest = map(_room, _parts([first, *others], shape))
        if min(first.w, first.h) >= 2 * MARK and head <= min(own, own + rest - needed):
            return [first, *others], own + rest - head
        if (first.w, first.h) == shape:
            raise VeilcapError(
                f"{name}: too narrow, or with too many boxes, to carry its regions; use --format jpeg"
            )
        first = Box(first.x - 1, first.y - 1, first.w + 2, first.h + 2).clipped(*shape) or first


def draw(rgb: np.ndarray, patches: Sequence[Box], message: bytes) -> list[Box]:
    """Paint the message over the patches of this (H, W, 3) uint8 picture, and give their places in pixels."""
    shape = grid(size := (rgb.shape[1], rgb.shape[0]))
    table = b"".join(_PATCH.pack(patch.x, patch.y, patch.w, patch.h) for patch in patches)
    stream, bits = (
        _HEAD.pack(VERSION, len(patches), len(message)) + table + message,
        np.full(shape[::-1], 0.5),
    )
    for part in _parts(patches, shape):
        chunk, stream = (
            (stream + secrets.token_bytes(_room(part)))[: _room(part)],
            stream[_room(part) :],
        )
        coded = RSCodec(PARITY).encode(chunk) + secrets.token_bytes(
            PARITY + 1
        )  # noise fills the cells left over
        bits[part] = np.unpackbits(np.frombuffer(coded, np.uint8), count=part.sum())
    for mark, corner in zip(MARKS, _corners(patches[0]), strict=True):
        bits[corner.slices] = mark
    fine = Image.fromarray(
        (GREY + SWING * (2 * bits - 1)).astype(np.uint8).repeat(8, 0).repeat(8, 1)
    )
    levels, places = (
        np.array(fine.resize(size, Image.Resampling.BOX)),
        [each.scaled(shape, size) for each in patches],
    )
    np.copyto(rgb, levels[..., None], where=union(places, *size)[..., None])
    return places


def read(rgb: np.ndarray, name: str) -> tuple[list[Box], Size, bytes]:
    """The patches, the grid that they lie on, and the message. It needs no key."""
    marked = False
    for seen, first in sightings(rgb):
        marked, shape = True, (seen.shape[1], seen.shape[0])
        with suppress(ReedSolomonError, struct.error):
            version, count, length = _HEAD.unpack_from(
                stream := _decoded(seen, _parts([first], shape)[0])
            )
            check_format(name, version, VERSION)
            start = _HEAD.size + _PATCH.size * count
            patches = [Box(*numbers) for numbers in _PATCH.iter_unpack(stream[_HEAD.size : start])]
            if patches[:1] == [first] and all(patch.clipped(*shape) == patch for patch in patches):
                return (
                    patches,
                    shape,
                    (stream + _decoded(seen, _parts(patches, shape)[1]))[start : start + length],
                )
    if marked:
        raise damaged(
            name, "its cells cannot be read: it was made too small, compressed too hard or drawn on"
        )
    raise NotProtected(
        f"{name}: not a protected file, or a website or an editor has stripped, cropped or turned it"
    )


def sightings(rgb: np.ndarray) -> Iterator[tuple[np.ndarray, Box]]:
    """The grey level at each cell's centre, and the patch between the marks, on each grid that shows them."""
    import cv2  # slow to import

    grey, (height, width) = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), rgb.shape[:2]
    for shift, extra in product(
        (0, 0.25, -0.25), (0, -1, 1)
    ):  # a filter may shift it, and rounding add a row
        columns, rows = np.add(
            grid((width, height)), (0, extra) if width > height else (extra, 0)
        ).tolist()
        if min(columns, rows) >= MARK and max(width, height) >= CELLS:
            x, y = width / columns, height / rows
            centres = np.array([[x, 0, (x - 1) / 2 + shift], [0, y, (y - 1) / 2 + shift]])
            seen = cv2.warpAffine(
                grey, centres, (columns, rows), flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
            )
            matches = [
                cv2.minMaxLoc(cv2.matchTemplate(seen, mark, cv2.TM_CCOEFF_NORMED)) for mark in MARKS
            ]
            (_, one, _, (left, top)), (_, other, _, (right, bottom)) = matches
            if min(one, other) > MATCH and left < right and top < bottom:
                yield seen, Box(left, top, right - left + MARK, bottom - top + MARK)


def _corners(first: Box) -> list[Box]:
    return [
        Box(first.x, first.y, MARK, MARK),
        Box(first.x + first.w - MARK, first.y + first.h - MARK, MARK, MARK),
    ]


def _parts(patches: Sequence[Box], shape: Size) -> tuple[np.ndarray, np.ndarray]:
    """The cells that carry bits, as two masks: those of the first patch, and all others."""
    first = union(patches[:1], *shape)
    return first & ~union(_corners(patches[0]), *shape), union(patches, *shape) & ~first


def _room(part: np.ndarray) -> int:
    """The bytes that these cells carry beside their parity."""
    words, rest = divmod(int(np.count_nonzero(part)) // 8, WORD)
    return words * (WORD - PARITY) + max(rest - PARITY, 0)


def _decoded(seen: np.ndarray, part: np.ndarray) -> bytes:
    """Resizing mixes each cell with its neighbours. A filter that undoes this is fitted to the bits as last guessed."""
    around = sliding_window_view(np.pad(seen, 1, "edge") - float(GREY), (3, 3))[part].reshape(-1, 9)
    bits = around[:, 4] > 0
    for _ in range(3):
        bits = around @ np.linalg.lstsq(around, bits - 0.5, rcond=None)[0] > 0
    coded = np.packbits(bits).tobytes()[: len(bits) // 8]
    return bytes(
        RSCodec(PARITY).decode(
            coded if len(coded) % WORD > PARITY else coded[: len(coded) // WORD * WORD]
        )[0]
    )
