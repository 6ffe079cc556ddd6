"""Encrypting a photo's regions with a key, and getting them back bit for bit or not at all."""

import hmac
import secrets
import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from veilcap.encryption import aes
from veilcap.encryption.aes import derive
from veilcap.errors import NoRegions, NotProtected, VeilcapError, VeilcapWarning, WrongKey
from veilcap.photos import Photo
from veilcap.regions.boxes import MAX_BOXES, Box, union
from veilcap.tool.formats.container import CHECK_BYTES, MAC_BYTES, MAX_DRPE_PIXELS, SALT_BYTES, Header, damaged
from veilcap.tool.formats.keys import Key
from veilcap.tool.formats.protected import PLANE_TYPE, STEPS, ProtectedPhoto


def seal(photo: Photo, boxes: Sequence[Box], key: Key, cipher: str = "aes", name: str = "the image") -> ProtectedPhoto:
    """Encrypt the boxes, clipped to the photo, under a fresh salt. `name` is for messages."""
    inside = _fitted(boxes, photo, cipher, name)
    mask, salt = union(inside, *photo.size), secrets.token_bytes(SALT_BYTES)
    pixels = photo.pixels.copy()
    _put(pixels, mask, np.zeros(pixels.shape[2], np.uint8))
    outside_mac = _mac(derive(key.secret, salt, "outside"), [pixels.data])
    header = Header(cipher, pixels.shape[2], *photo.size, inside, salt, _key_check(key, salt), outside_mac)
    if cipher == "aes":
        body = _encrypt_aes(_take(photo.pixels, mask), pixels, mask, header, key)
    else:
        body = _encrypt_drpe(photo.pixels, pixels, mask, header, key)
    return ProtectedPhoto(pixels, photo.profile, photo.lost, header=header, body=body)


def unseal(photo: Photo, key: Key, name: str = "the image") -> Photo:
    """The inverse of `seal`. If only pixels outside the regions have changed, it warns and goes on."""
    if not isinstance(photo, ProtectedPhoto):
        raise NotProtected(f"{name}: not a protected file, or a website or an editor has stripped its chunk")
    header, mask = photo.header, photo.mask
    if not hmac.compare_digest(header.key_check, _key_check(key, header.salt)):
        raise WrongKey(f"{name}: wrong key: it was protected with another")
    pixels = photo.pixels.copy()
    _put(pixels, mask, np.zeros(header.channels, np.uint8))
    untouched = hmac.compare_digest(header.outside_mac, _mac(derive(key.secret, header.salt, "outside"), [pixels.data]))
    try:
        (_decrypt_aes if photo.cipher == "aes" else _decrypt_drpe)(photo, pixels, mask, key)
    except VeilcapError:
        raise damaged(name, "its regions, boxes or header have changed since it was protected") from None
    if not untouched:
        message = f"{name}: the regions are exact, but pixels outside them have changed since it was protected"
        warnings.warn(message, VeilcapWarning, stacklevel=2)
    return Photo(pixels, photo.profile, photo.lost)


def _fitted(boxes: Sequence[Box], photo: Photo, cipher: str, name: str) -> tuple[Box, ...]:
    if not boxes:
        raise NoRegions(f"{name}: no regions found or given, so nothing was protected and no file was written")
    if len(boxes) > MAX_BOXES:
        raise VeilcapError(f"{name}: {len(boxes):,} boxes are over the limit of {MAX_BOXES:,}")
    width, height = photo.size
    inside = []
    for box in boxes:
        if (clipped := box.clipped(width, height)) is None:
            raise VeilcapError(f"{name}: the box {box.x},{box.y},{box.w},{box.h} is outside the {width}x{height} photo")
        inside.append(clipped)
    if cipher == "drpe" and (area := sum(box.w * box.h for box in inside)) > MAX_DRPE_PIXELS:
        raise VeilcapError(f"{name}: boxes of {area:,} pixels are over DRPE's limit of {MAX_DRPE_PIXELS:,}; use aes")
    return tuple(inside)


def _encrypt_aes(plain: np.ndarray, pixels: np.ndarray, mask: np.ndarray, header: Header, key: Key) -> bytes:
    """Put the colours' ciphertext into `pixels`. That of alpha goes into the body, so that the regions are opaque."""
    noise, tag = aes.encrypt(plain, derive(key.secret, header.salt, "aes"), header.pack())
    body = noise[:, 3:].tobytes() + tag
    noise[:, 3:] = 255
    _put(pixels, mask, noise)
    return body


def _decrypt_aes(photo: ProtectedPhoto, pixels: np.ndarray, mask: np.ndarray, key: Key) -> None:
    noise, header = _take(photo.pixels, mask), photo.header
    alpha = noise[:, 3:]
    if len(photo.body) != alpha.size + aes.TAG_BYTES or (alpha != 255).any():
        raise VeilcapError("the alpha channel has changed")
    alpha[:] = np.frombuffer(photo.body, np.uint8, alpha.size).reshape(alpha.shape)
    _put(
        pixels,
        mask,
        aes.decrypt(noise, photo.body[alpha.size :], derive(key.secret, header.salt, "aes"), header.pack()),
    )


def _encrypt_drpe(plain: np.ndarray, pixels: np.ndarray, mask: np.ndarray, header: Header, key: Key) -> bytes:
    """Put the clipped real part into `pixels`, for people to see; the planes that decrypt go into the body."""
    from veilcap.encryption import drpe  # SciPy is slow to import, and AES does without it

    parts = []
    for number, box in enumerate(header.boxes):
        for channel in range(header.channels):
            place, masks = (*box.slices, channel), _phase_masks(key, header, number, channel)
            field = drpe.encrypt(plain[place], masks)
            planes = np.rint(np.stack([field.real, field.imag]) * STEPS).astype(PLANE_TYPE)
            if not np.array_equal(_decrypt_plane(planes, masks), plain[place]):
                raise VeilcapError("DRPE would not decrypt exactly with these masks; try again, or use aes")
            pixels[place] = (planes[0] // STEPS).clip(0, 255) if channel < 3 else 255
            parts.append(planes.tobytes())
    tag = _mac(derive(key.secret, header.salt, "drpe-mac"), [header.pack(), *parts, _take(pixels, mask).data])
    return b"".join([*parts, tag])


def _decrypt_drpe(photo: ProtectedPhoto, pixels: np.ndarray, mask: np.ndarray, key: Key) -> None:
    header, body = photo.header, memoryview(photo.body)
    tag = _mac(
        derive(key.secret, header.salt, "drpe-mac"), [header.pack(), body[:-MAC_BYTES], _take(photo.pixels, mask).data]
    )
    if not hmac.compare_digest(tag, body[-MAC_BYTES:]):
        raise VeilcapError("the planes or the regions have changed")
    for number, (box, channels) in enumerate(photo.planes()):
        for channel, planes in enumerate(channels):
            pixels[(*box.slices, channel)] = _decrypt_plane(planes, _phase_masks(key, header, number, channel))


def _phase_masks(key: Key, header: Header, number: int, channel: int) -> np.ndarray:
    from veilcap.encryption import drpe

    box = header.boxes[number]
    return drpe.phase_masks(derive(key.secret, header.salt, "drpe"), (box.h, box.w), number * header.channels + channel)


def _decrypt_plane(planes: np.ndarray, masks: np.ndarray) -> np.ndarray:
    from veilcap.encryption import drpe

    field = np.empty(planes.shape[1:], np.complex64)
    field.real, field.imag = planes
    return np.rint(drpe.decrypt(field, masks) / STEPS).clip(0, 255).astype(np.uint8)


def _key_check(key: Key, salt: bytes) -> bytes:
    return derive(key.secret, salt, "check")[:CHECK_BYTES]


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
