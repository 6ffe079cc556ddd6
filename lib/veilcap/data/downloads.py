"""Fetching Flickr8k and GloVe. A download resumes, and is checked before it is unpacked."""

import hashlib
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import requests
from filelock import FileLock

from veilcap.support.errors import VeilcapError
from veilcap.support.files import cache_dir
from veilcap.support.progress import track

# Each data set's zip files: their `url`, `size` and `checksum`, and the entries `wanted` of them.
ARCHIVES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
SECONDS_OF_SILENCE = 60
_CHUNK = 2**16  # bytes


def _megabytes(name: str) -> int:
    return round(sum(archive["size"] for archive in ARCHIVES[name]) / 1e6)


MEGABYTES = {name: _megabytes(name) for name in ARCHIVES}


def download(name: str, folder: str | Path | None = None) -> Path:
    """Put "flickr8k" or "glove" into `folder`, which by default is one in the cache.

    A zip file that is there already is used, and kept.
    """
    folder = Path(folder or cache_dir() / name)
    for archive in ARCHIVES[name]:
        if _missing(folder, archive["wanted"]):
            with FileLock(folder / ".fetch.lock"):  # which makes the folder
                _fetch_archive(folder, **archive)
    return folder


def _missing(folder: Path, wanted: list[str]) -> list[str]:
    return [entry for entry in wanted if not (folder / entry).exists()]


def _fetch_archive(folder: Path, url: str, size: int, checksum: str, wanted: list[str]) -> None:
    missing = _missing(folder, wanted)
    if not missing:
        return  # another process fetched it while this one waited
    users_copy = folder / Path(url).name
    download = users_copy.with_suffix(".zip.partial")
    if users_copy.exists():
        archive = users_copy
        advice = "remove it and fetch again"
    else:
        _download(url, size, download)
        archive = download
        advice = "it was discarded, so fetch again"

    is_sound = _has_checksum(archive, checksum)
    if is_sound:
        _unpack(archive, missing, folder)
    download.unlink(missing_ok=True)
    if not is_sound:
        raise VeilcapError(f"{users_copy}: its checksum is not that of {url}; {advice}")


def _has_checksum(path: Path, checksum: str) -> bool:
    algorithm, expected = checksum.split(":")
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest() == expected


def _unpack(archive: Path, entries: list[str], folder: Path) -> None:
    """Each entry, a file or a folder at the top of the archive, appears whole or not at all."""
    with ZipFile(archive) as packed, TemporaryDirectory(prefix=".unpacking", dir=folder) as staging:
        members = [name for name in packed.namelist() if name.split("/")[0] in entries]
        packed.extractall(staging, members)
        for entry in entries:
            Path(staging, entry).replace(folder / entry)


def _download(url: str, size: int, path: Path) -> None:
    """Go on from what `path` holds. Attempts are made for as long as each gets further."""
    path.touch()
    while path.stat().st_size < size:
        before = path.stat().st_size
        cause = "the server sent too little"
        try:
            _download_from(before, url, size, path)
        except requests.RequestException as error:
            cause = type(error).__name__
            if error.response is not None:
                cause = f"status {error.response.status_code}"
        if path.stat().st_size <= before:
            advice = f"fetch again to resume, or put the file in {path.parent}"
            raise VeilcapError(f"{url}: the download failed ({cause}); {advice}")


def _download_from(start: int, url: str, size: int, path: Path) -> None:
    headers = {"Accept-Encoding": "identity", "Range": f"bytes={start}-"}
    with requests.get(url, headers=headers, stream=True, timeout=SECONDS_OF_SILENCE) as reply:
        reply.raise_for_status()
        # A server may ignore the range, and send the whole file.
        mode = "ab" if reply.status_code == requests.codes.partial_content else "wb"
        chunks = (size - start) // _CHUNK + 1
        with path.open(mode) as stream:
            for chunk in track(reply.iter_content(_CHUNK), Path(url).name, chunks):
                stream.write(chunk)
                if stream.tell() > size:  # it is the wrong file, and may never end
                    break
