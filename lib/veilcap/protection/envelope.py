"""The envelope: a picture, a seam, and the encrypted original (docs/file-format.md)."""

from veilcap.photos import Source
from veilcap.protection.kinds import seam_in


def payload_of(source: Source) -> bytes:
    """The seam and all that follows it, or nothing if the source is no envelope."""
    seam = seam_in(source)
    return seam.string[seam.start() :] if seam else b""
