"""Paper 1's picture: regions encrypted in place, which return bit for bit or not at all."""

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
from veilcap.regions.boxes import Box, clip_all, union
from veilcap.support.errors import NoRegions, UsageError, VeilcapError, VeilcapWarning, WrongKey

Subkey = Callable[[str], bytes]  # one file's key for each purpose


def seal(
    photo: Photo, boxes: Sequence[Box], key: Key, cipher: str = "aes", name: str = "the image"
) -> ProtectedPhoto:
    """Encrypt the boxes, clipped to the photo, under a fresh salt. `name` is for messages."""
    if not boxes:
        raise NoRegions(f"{name}: there are no regions to encrypt")
    if key.secret is None:
        raise UsageError("an SSH key cannot encrypt regions in place")
    boxes = clip_all(boxes, photo.size, name)
    mask = union(boxes, *photo.size)
    salt = secrets.token_bytes(SALT_BYTES)
    subkey = partial(aes.derive, key.secret, salt)

    pixels = photo.pixels.copy()
    invisible = _lift_invisible(pixels, mask, subkey)
    _blank(pixels, mask)
    width, height = photo.size
    header = Header(
        cipher=cipher,
        channels=pixels.shape[2],
        width=width,
        height=height,
        boxes=boxes,
        salt=salt,
        key_check=subkey("check")[:CHECK_BYTES],
        outside_mac=_mac(subkey("outside"), [pixels.data]),
    )
    if cipher == "aes":
        body = _encrypt_aes(photo.pixels, pixels, mask, header, subkey)
    else:
        _check_drpe_area(boxes, name)
        body = _encrypt_drpe(photo.pixels, pixels, mask, header, subkey)
    return ProtectedPhoto(
        pixels, photo.profile, photo.lost, header=header, body=body, invisible=invisible
    )


def unseal(photo: ProtectedPhoto, keys: Iterable[Key], name: str = "the image") -> Photo:
    """The inverse of `seal`, with whichever key fits. A change outside the regions only warns."""
    subkey = _fitting_subkey(photo.header, keys, name)
    mask = photo.mask
    pixels = photo.pixels.copy()
    _blank(pixels, mask)
    outside_mac = _mac(subkey("outside"), [pixels.data])

    try:
        if photo.cipher == "aes":
            _decrypt_aes(photo, pixels, mask, subkey)
        else:
            _decrypt_drpe(photo, pixels, mask, subkey)
        if photo.invisible:
            _restore_invisible(photo.invisible, pixels, mask, subkey)
    except InvalidTag:
        raise damaged(
            name, "its regions, boxes or header have changed since it was protected"
        ) from None

    if not hmac.compare_digest(photo.header.outside_mac, outside_mac):
        message = f"{name}: the regions are exact, but pixels outside them have changed"
        warnings.warn(f"{message} since it was protected", VeilcapWarning, stacklevel=2)
    return Photo(pixels, photo.profile, photo.lost)


def _fitting_subkey(header: Header, keys: Iterable[Key], name: str) -> Subkey:
    for key in keys:
        if key.secret is not None:
            subkey = partial(aes.derive, key.secret, header.salt)
            if hmac.compare_digest(header.key_check, subkey("check")[:CHECK_BYTES]):
                return subkey
    raise WrongKey(f"{name}: wrong key: it was protected with another")


def _check_drpe_area(boxes: Sequence[Box], name: str) -> None:
    area = sum(box.area for box in boxes)
    if area > MAX_DRPE_PIXELS:
        raise VeilcapError(
            f"{name}: boxes of {area:,} pixels are over DRPE's limit of {MAX_DRPE_PIXELS:,}; "
            "use aes"
        )


def _invisible(pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """(H, W), true outside the regions where alpha is 0."""
    transparent = (pixels[..., 3:] == 0).any(2)
    return transparent & ~mask


def _lift_invisible(pixels: np.ndarray, mask: np.ndarray, subkey: Subkey) -> bytes:
    """Blank a picture under alpha 0, which some viewers would show, and give it encrypted."""
    invisible = _invisible(pixels, mask)
    colours = _take(pixels, invisible)
    if (colours == colours[:1]).all():  # an ordinary cut-out hides nothing
        return b""
    _blank(pixels, invisible)
    compressed = zlib.compress(colours.data, 1)
    return AESGCM(subkey("invisible")).encrypt(aes.ZERO_NONCE, compressed, None)


def _restore_invisible(
    encrypted: bytes, pixels: np.ndarray, mask: np.ndarray, subkey: Subkey
) -> None:
    compressed = AESGCM(subkey("invisible")).decrypt(aes.ZERO_NONCE, encrypted, None)
    colours = np.frombuffer(zlib.decompress(compressed), np.uint8).reshape(-1, 4)
    invisible = _invisible(pixels, mask)
    if len(colours) == invisible.sum():  # or else the alpha has been edited since
        _put(pixels, invisible, colours)


def _encrypt_aes(
    plain: np.ndarray, pixels: np.ndarray, mask: np.ndarray, header: Header, subkey: Subkey
) -> bytes:
    """Put the colours' ciphertext into `pixels`, and give the body."""
    noise, tag = aes.encrypt(_take(plain, mask), subkey("aes"), header.pack())
    # The ciphertext of alpha goes into the body, so that the regions are opaque.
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
    tag = photo.body[alpha.size :]
    _put(pixels, mask, aes.decrypt(noise, tag, subkey("aes"), photo.header.pack()))


def _encrypt_drpe(
    plain: np.ndarray, pixels: np.ndarray, mask: np.ndarray, header: Header, subkey: Subkey
) -> bytes:
    """Put the clipped real part into `pixels`, for people to see, and give the body."""
    parts = []
    for index, (box, channel) in enumerate(product(header.boxes, range(header.channels))):
        place = (*box.slices, channel)
        masks = drpe.phase_masks(subkey("drpe"), (box.h, box.w), index)
        field = drpe.encrypt(plain[place], masks)
        planes = np.stack([field.real, field.imag])  # (2, h, w)
        planes = np.rint(planes * STEPS).astype(PLANE_TYPE)
        if not np.array_equal(_decrypt_plane(planes, masks), plain[place]):
            raise VeilcapError("DRPE would not decrypt exactly with these masks; try again")
        is_alpha = channel == 3
        pixels[place] = 255 if is_alpha else (planes[0] // STEPS).clip(0, 255)
        parts.append(planes.tobytes())
    shown = _take(pixels, mask)
    tag = _mac(subkey("drpe-mac"), [header.pack(), *parts, shown.data])
    return b"".join([*parts, tag])


def _decrypt_drpe(
    photo: ProtectedPhoto, pixels: np.ndarray, mask: np.ndarray, subkey: Subkey
) -> None:
    header = photo.header
    body = memoryview(photo.body)
    shown = _take(photo.pixels, mask)
    tag = _mac(subkey("drpe-mac"), [header.pack(), body[:-MAC_BYTES], shown.data])
    if not hmac.compare_digest(tag, body[-MAC_BYTES:]):
        raise InvalidTag
    for number, (box, channels) in enumerate(photo.planes()):
        for channel, planes in enumerate(channels):
            index = number * header.channels + channel
            masks = drpe.phase_masks(subkey("drpe"), (box.h, box.w), index)
            pixels[(*box.slices, channel)] = _decrypt_plane(planes, masks)


def _decrypt_plane(planes: np.ndarray, masks: np.ndarray) -> np.ndarray:
    field = np.empty(planes.shape[1:], np.complex64)
    field.real, field.imag = planes
    levels = drpe.decrypt(field, masks) / STEPS
    return np.rint(levels).clip(0, 255).astype(np.uint8)


def _mac(key: bytes, parts: Iterable[bytes | memoryview]) -> bytes:
    mac = hmac.new(key, digestmod="sha256")
    for part in parts:
        mac.update(part)
    return mac.digest()


def _whole(pixels: np.ndarray) -> np.ndarray:
    """A view with one element for each pixel. Masking it spares 16 bytes of indices for each."""
    return pixels.view(f"V{pixels.shape[-1]}")[..., 0]


def _take(pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The masked pixels row by row, (N, channels)."""
    taken = _whole(np.ascontiguousarray(pixels))[mask]
    return taken.view(np.uint8).reshape(-1, pixels.shape[2])


def _put(pixels: np.ndarray, mask: np.ndarray, values: np.ndarray) -> None:
    _whole(pixels)[mask] = _whole(values)


def _blank(pixels: np.ndarray, mask: np.ndarray) -> None:
    _put(pixels, mask, np.zeros(pixels.shape[2], np.uint8))
