"""A photo as a file's bytes: its pixels and its colour profile, and nothing that was not given."""

import io
import zlib

from PIL import Image, PngImagePlugin

from veilcap.photos.photo import Photo


def encode_png(photo: Photo, exif: bytes = b"") -> bytes:
    private = PngImagePlugin.PngInfo()
    for kind, data in photo.chunks:
        private.add(kind, data, after_idat=True)  # where no viewer minds them
    stream = io.BytesIO()
    Image.fromarray(photo.pixels).save(
        stream,
        "PNG",
        icc_profile=photo.profile,
        exif=exif,
        pnginfo=private,
        # On photos this is several times faster than zlib's default search, and about as small.
        compress_type=zlib.Z_RLE,
    )
    return stream.getvalue()


def encode_jpeg(photo: Photo) -> bytes:
    """At a quality that changes little, with the colours at full resolution."""
    stream = io.BytesIO()
    image = Image.fromarray(photo.rgb)
    image.save(stream, "JPEG", quality=95, subsampling=0, icc_profile=photo.profile)
    return stream.getvalue()
