"""Writing files whole or not at all, and where downloads and caches go."""

import gzip
import json
import os
import secrets
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import platformdirs

from veilcap.support.errors import AlreadyExists, UsageError, VeilcapError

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
def atomic(
    path: Path, sync: bool = True, *, replace: bool = True, private: bool = False
) -> Iterator[IO[bytes]]:
    """Open a stream that becomes `path` only once all of it is written, and with `sync` safe from a power cut.

    Without `replace`, a file that is there by then stays, even if another process has just written it. A `private`
    file is for its owner alone from its first byte.
    """
    make_folder(path.parent)
    partial, mode = path.with_name(f".{secrets.token_hex(8)}.partial"), 0o600 if private else 0o666
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            yield stream
            stream.flush()
            if sync:
                os.fsync(stream.fileno())
        if not replace:
            with suppress(OSError):
                return os.link(partial, path)
            path.touch(
                mode, exist_ok=False
            )  # the name is taken, or the disk has no links, as on a memory card
        partial.replace(path)
    except FileExistsError:
        raise AlreadyExists(f"{path}: already exists; --force overwrites it") from None
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):  # a full disk names no file
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes, *, replace: bool = True, private: bool = False) -> None:
    with atomic(path, replace=replace, private=private) as stream:
        stream.write(content)


def uncompressed(path: Path) -> bytes:
    try:
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise VeilcapError(f"{path}: damaged, or not compressed by gzip") from None


def read_json(path: Path) -> dict[str, Any]:
    """An object that `write_json` wrote."""
    try:
        return {**json.loads(path.read_bytes())}
    except (ValueError, TypeError):
        raise VeilcapError(f"{path}: damaged, as it is not a JSON object") from None


def write_json(path: Path, value: Any, indent: int | None = 1, *, replace: bool = True) -> None:
    text = json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False) + "\n"
    write_bytes(path, text.encode(), replace=replace)
