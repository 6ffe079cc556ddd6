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

ARCHIVES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
MEGABYTES = {
    name: round(sum(archive["size"] for archive in archives) / 1e6)
    for name, archives in ARCHIVES.items()
}
SECONDS_OF_SILENCE = 60
_CHUNK = 1 << 16


def fetch(name: str, folder: str | Path | None = None) -> Path:
    """Put "flickr8k" or "glove" into `folder`, by default one in the cache. A zip file there is used, and kept."""
    folder = Path(folder or cache_dir() / name)
    for archive in ARCHIVES[name]:
        if not all((folder / entry).exists() for entry in archive["wanted"]):
            with FileLock(folder / ".fetch.lock"):  # which makes the folder
                _unpack(folder, **archive)
    return folder


def _unpack(folder: Path, url: str, size: int, checksum: str, wanted: list[str]) -> None:
    if not (missing := [entry for entry in wanted if not (folder / entry).exists()]):
        return  # another process fetched it while we waited
    own, (algorithm, expected) = folder / Path(url).name, checksum.split(":")
    part = own.with_suffix(".zip.partial")
    with (own if own.exists() else _download(url, size, part)).open("rb") as stream:
        if sound := hashlib.file_digest(stream, algorithm).hexdigest() == expected:
            with (
                ZipFile(stream) as packed,
                TemporaryDirectory(prefix=".unpacking", dir=folder) as staging,
            ):
                packed.extractall(
                    staging, [name for name in packed.namelist() if name.split("/")[0] in missing]
                )
                for entry in missing:
                    Path(staging, entry).replace(folder / entry)
    part.unlink(missing_ok=True)
    if not sound:
        advice = "remove it and fetch again" if own.exists() else "it was discarded, so fetch again"
        raise VeilcapError(f"{own}: its checksum is not that of {url}; {advice}")


def _download(url: str, size: int, part: Path) -> Path:
    part.touch()
    while (had := part.stat().st_size) < size:
        headers, cause = (
            {"Accept-Encoding": "identity", "Range": f"bytes={had}-"},
            "the server sent too little",
        )
        try:
            with requests.get(
                url, headers=headers, stream=True, timeout=SECONDS_OF_SILENCE
            ) as reply:
                reply.raise_for_status()
                with part.open(
                    "ab" if reply.status_code == 206 else "wb"
                ) as stream:  # it may ignore the range
                    for chunk in track(
                        reply.iter_content(_CHUNK), Path(url).name, (size - had) // _CHUNK + 1
                    ):
                        stream.write(chunk)
                        if stream.tell() > size:
                            break
        except requests.RequestException as error:
            cause = (
                type(error).__name__
                if error.response is None
                else f"status {error.response.status_code}"
            )
        if part.stat().st_size <= had:  # attempts go on for as long as each gets further
            advice = f"fetch again to resume, or put the file in {part.parent}"
            raise VeilcapError(f"{url}: the download failed ({cause}); {advice}")
    return part
