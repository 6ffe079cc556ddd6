"""Where each photo's output goes, and what it may never overwrite."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from veilcap.photos import SUFFIXES, Source
from veilcap.protection.keys import holds_key
from veilcap.support.errors import UsageError, VeilcapError, VeilcapWarning
from veilcap.support.files import PathLike, folded, remove_partials, write_bytes
from veilcap.support.progress import log

FileId = tuple[int, int]  # the same for every link to a file, and every spelling of its path


@dataclass(frozen=True)
class Destination(os.PathLike):
    """Where one photo's output goes. A command gives it to its function as the output."""

    path: Path
    force: bool = False
    inputs: frozenset[FileId] = frozenset()  # those that the path could be

    def __fspath__(self) -> str:
        return str(self.path)

    def check(self) -> "Destination":
        """Fail if the path may not be written."""
        if file_id(self.path) in self.inputs:
            raise VeilcapError(f"{self.path}: an input is never overwritten; choose another output")
        if self.path.is_dir():
            raise VeilcapError(f"{self.path}: already exists as a folder")
        if holds_key(self.path):
            raise VeilcapError(
                f"{self.path}: a key file is never overwritten; choose another output"
            )
        if os.path.lexists(self.path) and not self.force:
            raise VeilcapError(f"{self.path}: already exists; --force overwrites it")
        return self

    def write(self, content: bytes, private: bool = False) -> None:
        self.check()
        write_bytes(self.path, content, replace=self.force, private=private)


class Names:
    """Gives out each path once, as macOS and Windows compare them. A second asker gets a number."""

    def __init__(self, reserved: Iterable[Path] = ()) -> None:
        self._reserved = {folded(str(path)) for path in reserved}  # never given as numbered ones
        self._given: set[str] = set()
        self._last_number: Counter[str] = Counter()

    def take(self, path: Path, photo: Path) -> Path:
        wanted = folded(str(path))
        free = path
        while folded(str(free)) in self._given or (free != path and self._is_reserved(free)):
            self._last_number[wanted] += 1
            free = path.with_stem(f"{path.stem}-{self._last_number[wanted] + 1}")
        if free != path:
            log.info("%s: another photo has its name, so its output is %s", photo, free.name)
        self._given.add(folded(str(free)))
        return free

    def _is_reserved(self, path: Path) -> bool:
        return folded(str(path)) in self._reserved


def plan(
    photos: Mapping[Path, Path],
    output: PathLike,
    force: bool,
    *other_inputs: object,
    suffix: str = ".png",
    earlier: Mapping[Path, Path] | None = None,
) -> dict[Path, Destination]:
    """`output/<subfolder>/<stem><suffix>` for each photo, or `output` if that is a file's name.

    `photos` is what `list_photos` gave. A photo with an `earlier` output keeps that one's place.
    """
    output = Path(output)
    check_output(output, len(photos))
    if is_folder(output):
        paths = _paths_in(output, photos, suffix, earlier or {})
    elif has_suffix(output, suffix):
        paths = dict.fromkeys(photos, output)
    else:
        kind = suffix.removeprefix(".").upper()
        raise UsageError(f"{output}: the output is a {kind}; name a {suffix} file or a folder")

    clean_up(path.parent for path in paths.values())
    inputs = file_ids([*photos, *other_inputs])
    destinations = {}
    for photo in photos:
        # A worker is sent only the input that matters to it, and not a set as large as the folder.
        at_risk = inputs & file_ids([paths[photo]])
        destinations[photo] = Destination(paths[photo], force, at_risk)
    return destinations


def destination_for(
    photo: Source, output: PathLike | None, force: bool, *other_inputs: object, suffix: str = ".png"
) -> Destination | None:
    """`plan` for one photo, which may be in memory, checked before the work."""
    if output is None:
        return None
    if isinstance(output, Destination):
        return output.check()
    origin = file_of(photo)
    if origin is None and is_folder(Path(output)):
        raise UsageError(
            f"{output}: an image in memory has no name of its own; name a {suffix} file"
        )
    origin = origin or Path("image")
    return plan({origin: Path()}, output, force, *other_inputs, suffix=suffix)[origin].check()


def check_output(output: Path, photos: int) -> None:
    if is_folder(output):
        if output.exists() and not output.is_dir():
            raise UsageError(f"{output}: not a folder")
    elif photos != 1:
        raise UsageError(f"{output}: one file cannot hold {photos} photos; name a folder")


def clean_up(folders: Iterable[Path]) -> None:
    """Remove what a killed run has left half written, which may be a clear photo."""
    for folder in set(folders):
        remove_partials(folder)


def file_of(photo: Source) -> Path | None:
    """The file that a photo comes from, which a PIL image remembers."""
    path = photo if isinstance(photo, PathLike) else getattr(photo, "filename", None)
    return Path(path) if path else None


def is_folder(output: Path) -> bool:
    return output.is_dir() or output.suffix.lower() not in SUFFIXES


def has_suffix(path: Path, suffix: str) -> bool:
    """Whatever its letter case, and with two spellings of a format counted as one."""
    spellings = {".jpeg": ".jpg", ".tiff": ".tif", ".heif": ".heic"}
    one, other = (spellings.get(each, each) for each in (path.suffix.lower(), suffix.lower()))
    return one == other


def file_id(path: object) -> FileId | None:
    if not isinstance(path, PathLike) or not os.access(path, os.F_OK):
        return None
    status = Path(path).stat()
    return status.st_dev, status.st_ino


def file_ids(paths: Iterable[object]) -> frozenset[FileId]:
    """Those of all the things that are files."""
    return frozenset(filter(None, map(file_id, paths)))


def warn_of_losses(name: str, lost: Iterable[str]) -> None:
    """From a `Photo.lost`."""
    for what in lost:
        message = f"{name}: the output does not keep the input's {what}"
        warnings.warn(message, VeilcapWarning, stacklevel=3)


def _paths_in(
    folder: Path, photos: Mapping[Path, Path], suffix: str, earlier: Mapping[Path, Path]
) -> dict[Path, Path]:
    wanted = {photo: path.with_suffix(suffix) for photo, path in earlier.items()}
    for photo, subfolder in photos.items():
        wanted.setdefault(photo, folder / subfolder / f"{photo.stem}{suffix}")
    names = Names(reserved=wanted.values())
    return {photo: names.take(path, photo) for photo, path in wanted.items()}
