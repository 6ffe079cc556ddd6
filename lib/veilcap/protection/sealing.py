"""Encrypting a photo's regions with a key, and getting them back bit for bit or not at all."""

import hmac
import secrets
import warnings
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import product

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from veilcap.encryption import aes, drpe
from veilcap.photos import Photo
from veilcap.protection.container import (
    CHECK_BYTES,
    MAC_BYTES,
    MAX_DRPE_PIXELS,
    SALT_BYTES,
    Header,
    damaged,
)
from veilcap.protection.keys import Key
from veilcap.protection.protected import PLANE_TYPE, STEPS, ProtectedPhoto
from veilcap.regions.boxes import MAX_BOXES, Box, union
from veilcap.support.errors import NoRegions, VeilcapError, VeilcapWarning, WrongKey

Subkey = Callable[[str], bytes]  # one file's key for each purpose


def seal(
    photo: Photo, boxes: Sequence[Box], key: Key, cipher: str = "aes", name: str = "the image"
) -> ProtectedPhoto:
    """Encrypt the boxes, clipped to the photo, under a fresh salt. `name` is for messages."""
    inside = fitted(boxes, photo, cipher, name)
    mask, salt = union(inside, *photo.size), secrets.token_bytes(SALT_BYTES)
    pixels, subkey = photo.pixels.copy(), partial(aes.derive, key.secret, salt)
    invisible = _lift_invisible(pixels, mask, subkey)
    outside_mac = _outside_mac(pixels, mask, subkey)
    header = Header(
        cipher,
        pixels.shape[2],
        *photo.size,
        inside,
        salt,
        subkey("check")[:CHECK_BYTES],
        outside_mac,
    )
    body = (_encrypt_aes if cipher == "aes" else _encrypt_drpe)(
        photo.pixels, pixels, mask, header, subkey
    )
    return ProtectedPhoto(
        pixels, photo.profile, photo.lost, header=header, body=body, invisible=invisible
    )


def unseal(photo: ProtectedPhoto, key: Key | None, name: str = "the image") -> Photo:
    """The inverse of `seal`. If only pixels outside the regions have changed, it warns and goes on."""
    if key is None:
        raise WrongKey(f"{name}: wrong key: it needs one from `veilcap keygen`")
    header, mask, subkey = (
        photo.header,
        photo.mask,
        partial(aes.derive, key.secret, photo.header.salt),
    )
    if not hmac.compare_digest(header.key_check, subkey("check")[:CHECK_BYTES]):
        raise WrongKey(f"{name}: wrong key: it was protected with another")
    pixels = photo.pixels.copy()
    untouched = hmac.compare_digest(header.outside_mac, _outside_mac(pixels, mask, subkey))
    try:
        (_decrypt_aes if photo.cipher == "aes" else _decrypt_drpe)(photo, pixels, mask, subkey)
        if photo.invisible:
            colours = zlib.decompress(
                AESGCM(subkey("invisible")).decrypt(aes.ZERO_NONCE, photo.invisible, None)
            )
            if (
                len(colours) == 4 * (unseen := (pixels[..., 3:] == 0).any(2) & ~mask).sum()
            ):  # or alpha has changed
                _put(pixels, unseen, np.frombuffer(colours, np.uint8).reshape(-1, 4))
    except InvalidTag:
        raise damaged(
            name, "its regions, boxes or header have changed since it was protected"
        ) from None
    if not untouched:
        message = f"{name}: the regions are exact, but pixels outside them have changed since it was protected"
        warnings.warn(message, VeilcapWarning, stacklevel=2)
    return Photo(pixels, photo.profile, photo.lost)


def fitted(boxes: Sequence[Box], photo: Photo, cipher: str, name: str) -> tuple[Box, ...]:
    if not boxes:
        raise NoRegions(
            f"{name}: no regions found or given, so nothing was protected and no file was written"
        )
    if len(boxes) > MAX_BOXES:
        raise VeilcapError(f"{name}: {len(boxes):,} boxes are over the limit of {MAX_BOXES:,}")
    width, height = photo.size
    if out := next((box for box in boxes if not box.clipped(width, height)), None):
        raise VeilcapError(
            f"{name}: the box {out.x},{out.y},{out.w},{out.h} is outside the {width}x{height} photo"
        )
    inside = tuple(filter(None, (box.clipped(width, height) for box in boxes)))
    if cipher == "drpe" and (area := sum(box.w * box.h for box in inside)) > MAX_DRPE_PIXELS:
        raise VeilcapError(
            f"{name}: boxes of {area:,} pixels are over DRPE's limit of {MAX_DRPE_PIXELS:,}; use aes"
        )
    return inside


def _lift_invisible(pixels: np.ndarray, mask: np.ndarray, subkey: Subkey) -> bytes:
    """Blank a picture that lies under alpha 0, where some viewers would show it, and give it encrypted."""
    colours = _take(pixels, unseen := (pixels[..., 3:] == 0).any(2) & ~mask)
    if (colours == colours[:1]).all():
        return b""
    _put(pixels, unseen, np.zeros(4, np.uint8))
    return AESGCM(subkey("invisible")).encrypt(aes.ZERO_NONCE, zlib.compress(colours.data, 1), None)


def _outside_mac(pixels: np.ndarray, mask: np.ndarray, subkey: Subkey) -> bytes:
    """Blank the regions, and vouch for the rest."""
    _put(pixels, mask, np.zeros(pixels.shape[2], np.uint8))
    return _mac(subkey("outside"), [pixels.data])


def _encrypt_aes(
    plain: np.ndarray, pixels: np.ndarray, mask: np.ndarray, header: Header, subkey: Subkey
) -> bytes:
    """Put the colours' ciphertext into `pixels`. That of alpha goes into the body, so that the regions are opaque."""
    noise, tag = aes.encrypt(_take(plain, mask), subkey("aes"), header.pack())
    body = noise[:, 3:].tobytes() + tag
    noise[:, 3:] = 255
    _put(pixels, mask, noise)
    return body


def _decrypt_aes(
    photo: ProtectedPhoto, pixels: np.ndarray, mask: np.ndarray, subkey: Subkey
) -> None:
    noise = _take(photo.pixels, mask)
    alpha = noise[:, 3:]
    if len(photo.body) != alpha.size + aes.TAG_BYTES or (alpha != 255).any():
        raise InvalidTag
    alpha[:] = np.frombuffer(photo.body, np.uint8, alpha.size).reshape(alpha.shape)
    _put(
        pixels,
        mask,
        aes.decrypt(noise, photo.body[alpha.size :], subkey("aes"), photo.header.pack()),
    )


def _encrypt_drpe(
    plain: np.ndarray, pixels: np.ndarray, mask: np.ndarray, header: Header, subkey: Subkey
) -> bytes:
    """Put the clipped real part into `pixels`, for people to see; the planes that decrypt go into the body."""
    parts = []
    for index, (box, channel) in enumerate(product(header.boxes, range(header.channels))):
        place, masks = (
            (*box.slices, channel),
            drpe.phase_masks(subkey("drpe"), (box.h, box.w), index),
        )
        field = drpe.encrypt(plain[place], masks)
        planes = np.rint(np.stack([field.real, field.imag]) * STEPS).astype(PLANE_TYPE)
        if not np.array_equal(_decrypt_plane(planes, masks), plain[place]):
            raise VeilcapError(
                "DRPE would not decrypt exactly with these masks; try again, or use aes"
            )
        pixels[place] = (planes[0] // STEPS).clip(0, 255) if channel < 3 else 255
        parts.append(planes.tobytes())
    return b"".join(
        [*parts, _mac(subkey("drpe-mac"), [header.pack(), *parts, _take(pixels, mask).data])]
    )


def _decrypt_drpe(
    photo: ProtectedPhoto, pixels: np.ndarray, mask: np.ndarray, subkey: Subkey
) -> None:
    header, body = photo.header, memoryview(photo.body)
    tag = _mac(
        subkey("drpe-mac"), [header.pack(), body[:-MAC_BYTES], _take(photo.pixels, mask).data]
    )
    if not hmac.compare_digest(tag, body[-MAC_BYTES:]):
        raise InvalidTag
    for number, (box, channels) in enumerate(photo.planes()):
        for channel, planes in enumerate(channels):
            masks = drpe.phase_masks(
                subkey("drpe"), (box.h, box.w), number * header.channels + channel
            )
            pixels[(*box.slices, channel)] = _decrypt_plane(planes, masks)


def _decrypt_plane(planes: np.ndarray, masks: np.ndarray) -> np.ndarray:
    field = np.empty(planes.shape[1:], np.complex64)
    field.real, field.imag = planes
    return np.rint(drpe.decrypt(field, masks) / STEPS).clip(0, 255).astype(np.uint8)


def _mac(key: bytes, parts: Iterable[bytes | memoryview]) -> bytes:
    mac = hmac.new(key, digestmod="sha256")
    for part in parts:
        mac.update(part)
    return mac.digest()


def _whole(pixels: np.ndarray) -> np.ndarray:
    """A view with one element for each pixel. Masking it spares NumPy 16 bytes of indices for each."""
    return pixels.view(f"V{pixels.shape[-1]}")[..., 0]


def _take(pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The masked pixels row by row, (N, channels)."""
    return _whole(np.ascontiguousarray(pixels))[mask].view(np.uint8).reshape(-1, pixels.shape[2])


def _put(pixels: np.ndarray, mask: np.ndarray, values: np.ndarray) -> None:
    _whole(pixels)[mask] = _whole(values)
