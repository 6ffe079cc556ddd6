"""Which photo each name in a regions file stands for."""

import functools
import hashlib
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from veilcap.regions.box_files import Regions, read_regions
from veilcap.regions.corrections import Corrections
from veilcap.regions.given import BoxLike, as_boxes
from veilcap.support.errors import VeilcapError, VeilcapWarning
from veilcap.support.files import PathLike, folded

Ending = tuple[str, ...]  # the last parts of a path


def given_corrections(
    photos: Sequence[Path], boxes: Iterable[BoxLike] | None, regions: PathLike | None
) -> dict[Path, Corrections]:
    """Each photo's corrections: the boxes for all, and then its own in the regions file."""
    for_all = Corrections(as_boxes(boxes))
    if regions is None:
        return dict.fromkeys(photos, for_all)
    listed = assign(read_regions(regions), photos, Path(regions).parent)
    return {photo: for_all.then(own) for photo, own in listed.items()}


def assign(
    regions: Regions, photos: Sequence[Path], beside: Path = Path()
) -> dict[Path, Corrections]:
    """A name goes to the photo whose path ends most like it, so that folders may move.

    Boxes that go to no photo are an error, unless they are for another file that is there, here or
    `beside` the regions file.
    """
    exact, moved = _claims(filter(None, regions), photos)
    for photo, names in list(moved.items()):
        if photo in exact:  # a name that fits wholly wins over one from another folder
            del moved[photo]
        elif len(names) > 1:
            raise VeilcapError(
                f"{photo}: its regions could be those of {names[0]!r} or {names[1]!r}"
            )
    if moved:
        photo, names = next(iter(moved.items()))
        message = (
            f"the regions file names {len(moved)} photo(s) in another folder, such as "
            f"{names[0]!r} for {photo}; check that they are the same photos"
        )
        warnings.warn(message, VeilcapWarning, stacklevel=2)

    claims = exact | moved
    assigned = dict.fromkeys(photos, regions.get(None, Corrections()))
    used = set()
    for photo, names in claims.items():
        for name in names:
            assigned[photo] = assigned[photo].then(regions[name])
            used.add(name)
    strays = [name for name in regions if name and name not in used and regions[name]]
    _check_strays(strays, photos, claims, beside)
    return assigned


def _claims(
    names: Iterable[str], photos: Sequence[Path]
) -> tuple[dict[Path, list[str]], dict[Path, list[str]]]:
    """By photo: the names that end its path, and the names whose first folders are others."""
    by_ending = _by_ending(photos)
    digest = functools.cache(_digest)
    exact = defaultdict(list)
    moved = defaultdict(list)
    for name in names:
        parts = _parts(name)
        if parts in by_ending:
            exact[_the_one(name, by_ending[parts])].append(name)
        elif fitting := _moved_to(name, by_ending, digest):
            moved[_the_one(name, fitting)].append(name)
    return exact, moved


def _by_ending(photos: Sequence[Path]) -> dict[Ending, list[Path]]:
    """The photos under every ending of their paths. A name may also leave out the suffix."""
    with_suffix = defaultdict(list)
    without_suffix = defaultdict(list)
    for photo in photos:
        *folders, name = _parts(os.path.normpath(photo.absolute()))
        for start in range(len(folders) + 1):
            with_suffix[*folders[start:], name].append(photo)
            without_suffix[*folders[start:], folded(photo.stem)].append(photo)
    return {**without_suffix, **with_suffix}


def _moved_to(
    name: str, by_ending: Mapping[Ending, list[Path]], digest: Callable[[str | Path], str | None]
) -> list[Path]:
    """The photos that share the longest ending with a name from another folder."""
    parts = _parts(name)
    for start in range(1, len(parts)):
        if parts[start:] in by_ending:
            fitting = by_ending[parts[start:]]
            if digest(name) is None:
                return fitting
            # Cameras reuse names. If the named file is still there, only a copy of it will do.
            return [photo for photo in fitting if digest(photo) == digest(name)]
    return []


def _the_one(name: str, fitting: list[Path]) -> Path:
    if len(fitting) == 1:
        return fitting[0]
    for photo in fitting:
        if Path(name) in (photo, photo.absolute()):
            return photo
    raise VeilcapError(
        f"the regions of {name!r} could be for {fitting[0]} or {fitting[1]}: give its whole path"
    )


def _check_strays(
    strays: list[str], photos: Sequence[Path], claims: Mapping[Path, list[str]], beside: Path
) -> None:
    if not strays:
        return
    folders = dict.fromkeys([Path(), beside, *(photo.parent for photo in photos)])
    unclaimed = {folded(photo.stem) for photo in photos if photo not in claims}
    in_memory = not any(map(os.path.lexists, photos))  # such an image could be any of them
    for name in strays:
        has_namesake = Path(_parts(name)[-1]).stem in unclaimed
        is_there = any(os.path.isfile(folder / name) for folder in folders)  # noqa: PTH113
        if in_memory or has_namesake or not is_there:
            raise VeilcapError(
                f"the regions of {name!r} fit no photo that was given, and would stay clear; "
                "correct that name, or remove its entry if the photo is gone"
            )
    message = (
        f"the regions file names {len(strays)} photo(s) that were not given, such as "
        f"{strays[0]!r}; those boxes are not used"
    )
    warnings.warn(message, VeilcapWarning, stacklevel=3)


def _parts(name: str) -> Ending:
    """A path's folders and name, whichever system wrote it."""
    parts = re.split(r"[\\/]", folded(name))
    return tuple(part for part in parts if part not in ("", ".", ".."))


def _digest(path: str | Path) -> str | None:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except (OSError, ValueError):
        return None
