"""Fetching Flickr8k and GloVe. A download resumes, and is checked before it is unpacked."""

import hashlib
import shutil
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import requests
from filelock import FileLock

from veilcap.errors import VeilcapError
from veilcap.files import cache_dir
from veilcap.progress import log, track

SECONDS_OF_SILENCE = 60
_CHUNK = 1 << 16


@dataclass(frozen=True)
class Archive:
    """A zip file of `size` bytes. `checksum` is "algorithm:hex"; `wanted` are the top-level entries to unpack."""

    url: str
    size: int
    checksum: str
    wanted: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


_RELEASE = "https://github.com/jbrownlee/Datasets/releases/download/Flickr8k"
FLICKR8K = (  # the captions come last, so that a folder is not taken for a corpus before its photos are there
    Archive(
        f"{_RELEASE}/Flickr8k_Dataset.zip",
        1_115_419_746,
        "md5:f18a1e2920de5bd84dae7cf08ec78978",
        ("Flicker8k_Dataset",),
    ),
    Archive(
        f"{_RELEASE}/Flickr8k_text.zip",
        2_340_801,
        "md5:bf6c1abcb8e4a833b7f922104de18627",
        (*(f"Flickr_8k.{split}Images.txt" for split in ("train", "dev", "test")), "Flickr8k.token.txt"),
    ),
)
GLOVE = (
    Archive(
        "https://downloads.cs.stanford.edu/nlp/data/glove.6B.zip",
        862_182_613,
        "sha256:617afb2fe6cbd085c235baf7a465b96f4112bd7f7ccb2b2cbd649fed9cbcf2fb",
        ("glove.6B.300d.txt",),
    ),
)
SIZES = {"flickr8k": sum(archive.size for archive in FLICKR8K), "glove": GLOVE[0].size}  # bytes to download


def fetch_flickr8k(folder: str | Path | None = None) -> Path:
    """Put Flickr8k into `folder`, by default `flickr8k` in the cache, unless it is there. Returns the folder."""
    return fetch(FLICKR8K, Path(folder) if folder else cache_dir() / "flickr8k")


def fetch_glove(folder: str | Path | None = None) -> Path:
    """Put GloVe's 300-d vectors (the 6B set) into `folder`, by default `glove` in the cache. Returns their file."""
    return fetch(GLOVE, Path(folder) if folder else cache_dir() / "glove") / GLOVE[0].wanted[0]


def fetch(archives: Sequence[Archive], folder: Path) -> Path:
    """Download and unpack what `folder` lacks. A zip file that the user has put there is used, and left there."""
    for archive in archives:
        if _unpacked(archive, folder):
            continue
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".fetch.lock"):
            if _unpacked(archive, folder):  # by another process, while we waited
                continue
            own, partial = folder / archive.name, folder / f"{archive.name}.partial"
            source = own if own.exists() else _download(archive, partial)
            algorithm, expected = archive.checksum.split(":")
            with source.open("rb") as stream:
                digest = hashlib.file_digest(stream, algorithm)
            if digest.hexdigest() != expected:
                partial.unlink(missing_ok=True)
                advice = "remove it and fetch again" if source == own else "it was discarded, so fetch again"
                raise VeilcapError(f"{own}: its checksum is not that of {archive.url}; {advice}")
            _unpack(archive, source, folder)
            partial.unlink(missing_ok=True)
    return folder


def _unpacked(archive: Archive, folder: Path) -> bool:
    return all((folder / name).exists() for name in archive.wanted)


def _download(archive: Archive, partial: Path) -> Path:
    partial.touch()
    while (had := partial.stat().st_size) < archive.size:
        log.info("%s: downloading %.0f MB", archive.name, (archive.size - had) / 1e6)
        headers = {"Accept-Encoding": "identity", "Range": f"bytes={had}-"}
        cause = "the server sent too little"
        try:
            with requests.get(archive.url, headers=headers, stream=True, timeout=SECONDS_OF_SILENCE) as reply:
                reply.raise_for_status()
                resumed = reply.status_code == 206  # a server may ignore the range and send all
                with partial.open("ab" if resumed else "wb") as stream:
                    chunks = -((stream.tell() - archive.size) // _CHUNK)
                    for chunk in track(reply.iter_content(_CHUNK), archive.name, chunks):
                        stream.write(chunk)
                        if stream.tell() > archive.size:
                            break
        except requests.HTTPError:
            cause = f"the server answered {reply.status_code}"
        except requests.RequestException as error:
            cause = type(error).__name__
        if partial.stat().st_size <= had:  # attempts go on for as long as each gets further
            advice = f"fetch again to resume, or put the file in {partial.parent}"
            raise VeilcapError(f"{archive.url}: the download failed ({cause}); {advice}")
    return partial


def _unpack(archive: Archive, source: Path, folder: Path) -> None:
    staging = folder / ".unpacking"
    shutil.rmtree(staging, ignore_errors=True)
    try:
        with zipfile.ZipFile(source) as packed:
            packed.extractall(staging, [name for name in packed.namelist() if name.split("/")[0] in archive.wanted])
        for name in archive.wanted:
            if not (folder / name).exists():
                (staging / name).replace(folder / name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
