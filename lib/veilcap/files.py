"""Writing files whole or not at all, and where downloads and caches go."""

import json
import os
import secrets
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import platformdirs

from veilcap.errors import UsageError, VeilcapError

PathLike = str | os.PathLike
Paths = PathLike | Iterable[PathLike]


def cache_dir() -> Path:
    """The folder for everything that can be fetched or computed again: `VEILCAP_CACHE`, or the user's cache."""
    return Path(os.environ.get("VEILCAP_CACHE") or platformdirs.user_cache_dir("veilcap"))


def as_paths(paths: Paths) -> list[Path]:
    return [Path(path) for path in ([paths] if isinstance(paths, PathLike) else paths)]


def folded(name: str) -> str:
    """A file's name as macOS and Windows compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise UsageError(f"{folder}: cannot be a folder, as a file is in its way") from None


@contextmanager
def atomic(path: Path, sync: bool = True) -> Iterator[IO[bytes]]:
    """Open a stream that becomes `path` only once all of it is written, and with `sync` safe from a power cut."""
    make_folder(path.parent)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as stream:
            yield stream
            stream.flush()
            if sync:
                os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):  # a full disk names no file
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as stream:
        stream.write(content)


def read_json(path: Path) -> dict[str, Any]:
    """An object that `write_json` wrote."""
    try:
        return {**json.loads(path.read_bytes())}
    except (ValueError, TypeError):
        raise VeilcapError(f"{path}: damaged, as it is not a JSON object") from None


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    write_bytes(path, (json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False) + "\n").encode())
