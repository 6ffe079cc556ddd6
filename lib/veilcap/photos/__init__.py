"""Reading pictures as a viewer shows them, and writing them with nothing that they should hide."""

from veilcap.photos.formats import SUFFIXES, photo_suffixes, sniff_suffix
from veilcap.photos.listing import list_photos
from veilcap.photos.photo import MAX_PIXELS, Chunk, Photo, Source, name_of
from veilcap.photos.reading import NotAPicture, read_photo, read_rgb
from veilcap.photos.writing import encode_jpeg, encode_png

__all__ = [
    "MAX_PIXELS",
    "SUFFIXES",
    "Chunk",
    "NotAPicture",
    "Photo",
    "Source",
    "encode_jpeg",
    "encode_png",
    "list_photos",
    "name_of",
    "photo_suffixes",
    "read_photo",
    "read_rgb",
    "sniff_suffix",
]
