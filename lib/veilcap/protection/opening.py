"""Getting back the most that a protected file still holds."""

import warnings
from contextlib import suppress

from veilcap.photos import NotAPicture, Photo, Source, name_of
from veilcap.protection import cells
from veilcap.protection.envelope import Original, find_seam, unwrap
from veilcap.protection.keyring import Keyring
from veilcap.protection.protected import ProtectedPhoto, open_photo
from veilcap.protection.sealing import unseal
from veilcap.support.errors import Damaged, NotProtected, VeilcapError, VeilcapWarning


def open_protected(source: Source, keys: Keyring) -> Original | Photo:
    """The original file. If that is gone or damaged, the photo as far as its pixels carry it."""
    name = name_of(source)
    seam = find_seam(source)
    if not seam:
        return _from_pixels(source, keys)
    try:
        return unwrap(seam, keys, name)
    except Damaged:
        with suppress(VeilcapError):
            photo = _from_pixels(source, keys)
            message = f"{name}: its encrypted original is damaged, so only its picture returns"
            warnings.warn(message, VeilcapWarning, stacklevel=2)
            return photo
        raise


def _from_pixels(source: Source, keys: Keyring) -> Photo:
    """Decrypt the ciphertext in place, or else read the cells."""
    name = name_of(source)
    try:
        photo = open_photo(source, strict=True)
    except NotAPicture as error:
        raise NotProtected(str(error)) from None
    if isinstance(photo, ProtectedPhoto):
        return unseal(photo, keys.keys, name)
    return cells.recover(photo, keys, name)
