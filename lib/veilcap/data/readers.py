"""Recognising a corpus on the disk: its caption files, its photos and its splits."""

import hashlib
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from glob import iglob
from pathlib import Path, PureWindowsPath

from veilcap.data.caption_files import NAMES, Caption, read_captions
from veilcap.data.corpus import Corpus, Example
from veilcap.data.vocabulary import check_spacing
from veilcap.photos import SUFFIXES
from veilcap.support.errors import VeilcapError, VeilcapWarning
from veilcap.support.files import folded
from veilcap.support.progress import log
from veilcap.support.text_files import read_text

LAYOUTS, SPLITS = NAMES["files"], NAMES["splits"]
_COCO = re.compile(r"captions_(train|val)\d{4}\.json")


def load_corpus(path: str | Path, name: str | None = None) -> Corpus:
    """Read the corpus in a folder, or the one that a caption file describes. Each split is sorted by name.

    With `name`, the corpus must be that one, and `path` may also be the folder above it.
    """
    path = Path(path).expanduser()
    if name and (path / name).is_dir():
        path = path / name
    root, files = _survey(path)
    source, captions, found = _captions(path, files, name)
    found = found or root.resolve().name
    if name and found != name:
        raise VeilcapError(f"{path}: holds the corpus {found!r}, not {name!r}")
    splits = _stated(source, (found == "flickr8k" and _listed(files)) or captions)
    examples = _examples(source, files, captions, splits)
    splits = _complete(
        source, {example.name: splits.get(example.name, "") for example in examples}, found
    )
    if empty := [split for split in SPLITS if split not in splits.values()]:
        warnings.warn(
            f"{source}: has no photos for {' or '.join(empty)}", VeilcapWarning, stacklevel=2
        )
    check_spacing(caption.text for caption in captions)
    return Corpus(
        found, *(tuple(each for each in examples if splits[each.name] == split) for split in SPLITS)
    )


def folder_captions(folder: Path) -> list[Caption]:
    """Every caption of the corpus in a folder. Its photos need not be there."""
    return _captions(folder, _survey(folder)[1])[1]


def _survey(path: Path) -> tuple[Path, list[Path]]:
    """The corpus's folder and what is visible in it, up to three folders deep and the shallowest first."""
    if not path.exists():
        raise VeilcapError(f"{path}: no such file or folder")
    root = path if path.is_dir() else path.absolute().parent
    if path.is_file() and root.name.lower() in ("annotations", "flickr8k_text"):
        root = root.parent
    levels = (sorted(iglob("*/" * depth + "*.*", root_dir=root)) for depth in range(4))  # noqa: PTH207
    return root, [root / name for level in levels for name in level if "__MACOSX" not in name]


def _captions(
    path: Path, files: Sequence[Path], wanted: str | None = None
) -> tuple[Path, list[Caption], str]:
    """The likeliest caption file, the captions, and the published corpus that they belong to, if any."""
    found = []
    for file in (
        [path] if path.is_file() else (file for file in files if file.suffix not in SUFFIXES)
    ):
        for rank, (pattern, name) in enumerate((*LAYOUTS, (".*", "")) if file == path else LAYOUTS):
            if re.fullmatch(pattern, file.name.lower()) and file.is_file():
                unlikely = pattern.startswith(".*") or bool(wanted and name and name != wanted)
                found.append(((unlikely, len(file.parts)), rank, name, file))
                break
    if not found:
        raise VeilcapError(
            f"{path}: no captions found; expected Flickr8k, Flickr30k, MSCOCO, or a captions.csv"
        )
    nearest, best, corpus, first = min(found)
    # Karpathy's files come three to a folder, and only the photos could say which of them is meant.
    rivals = [
        f
        for at, rank, name, f in found
        if at == nearest and (rank == best or name not in ("", corpus))
    ]
    if len(rivals) > 1 and not all(
        _COCO.fullmatch(f.name.lower()) and f.parent == first.parent for f in rivals
    ):
        listed = ", ".join(str(file.relative_to(path)) for file in rivals[:4])
        raise VeilcapError(
            f"{path}: several files could hold the captions ({listed}); give the path of one"
        )
    captions = []
    for file in rivals:
        coco = _COCO.fullmatch(file.name.lower())
        captions += [
            caption._replace(split=coco[1]) if coco else caption for caption in read_captions(file)
        ]
    return (
        first,
        captions,
        corpus or _flickr(first.name.lower(), {caption.photo for caption in captions}),
    )


def _flickr(file: str, photos: set[str]) -> str:
    """Kaggle's copies have everyday file names, so they are told by how their photos are named."""
    if file == "captions.txt" and all(
        re.fullmatch(r"\d+_[0-9a-f]{10}\.jpg(\.1)?", photo) for photo in photos
    ):
        return "flickr8k"
    if (file == "results.csv" or "1000092795.jpg" in photos) and all(
        re.fullmatch(r"\d+\.jpg", p) for p in photos
    ):
        return "flickr30k"
    return ""


def _listed(files: Sequence[Path]) -> list[Caption]:
    """The photos of Flickr8k's three lists, if they are there, each with its split."""
    named = {file.name.lower(): file for file in reversed(files)}
    lists = {split: file for split in SPLITS if (file := named.get(f"flickr_8k.{split}images.txt"))}
    if lists and (missing := SPLITS.keys() - lists):
        raise VeilcapError(
            f"{min(lists.values()).with_name(f'Flickr_8k.{min(missing)}Images.txt')}: is missing"
        )
    return [
        Caption(photo, "", split)
        for split, file in lists.items()
        for photo in read_text(file).split()
    ]


def _stated(source: Path, captions: Sequence[Caption]) -> dict[str, str]:
    splits: dict[str, str] = {}
    for photo, written in dict.fromkeys(
        (caption.photo, caption.split) for caption in captions if caption.split
    ):
        if not (
            split := next((split for split in SPLITS if re.fullmatch(SPLITS[split], written)), "")
        ):
            raise VeilcapError(
                f"{source}: the split of {photo} is {written!r}; use train, dev or test"
            )
        if splits.setdefault(photo, split) != split:
            raise VeilcapError(f"{source}: {photo} is in two splits")
    return splits


def _examples(
    source: Path, files: list[Path], captions: list[Caption], splits: dict[str, str]
) -> list[Example]:
    """The photos that can be used, by name. Two spellings of one file's name are one photo."""
    texts, by_name, skipped = defaultdict(list), defaultdict(list), defaultdict(list)
    for caption in captions:
        texts[caption.photo].append(caption.text)
    for file in files:
        for name in (file.name, file.stem) if file.suffix.lower() in SUFFIXES else (file.name,):
            by_name[folded(name)].append(file)
    examples: dict[Path, Example] = {}
    for photo in sorted({*texts, *splits}):
        if splits and photo not in splits:
            skipped["in no split"].append(photo)
        elif not (usable := tuple(text for text in texts[photo] if any(map(str.isalnum, text)))):
            skipped["without a caption"].append(photo)
        elif not (path := _locate(source, photo, by_name)):
            skipped["without a photo"].append(photo)
        elif splits.get((same := examples.get(path, Example(photo, path, ()))).name) != splits.get(
            photo
        ):
            raise VeilcapError(f"{source}: {photo} is in two splits, once as {same.name}")
        else:
            examples[path] = Example(same.name, path, same.captions + usable)
            skipped["with an empty caption or one without words"] += [photo] * (
                len(texts[photo]) - len(usable)
            )
    summary = "; ".join(
        f"{len(names)} {reason}, such as {names[-1]}" for reason, names in skipped.items() if names
    )
    if not examples:
        raise VeilcapError(f"{source}: none of its photos can be used: {summary}")
    if {reason for reason in skipped if skipped[reason]} == {
        "in no split"
    } and source.name == "Flickr8k.token.txt":
        log.info(
            "%s: skipped %s", source, summary
        )  # true of every complete copy, so no cause for a warning
    elif summary:
        warnings.warn(f"{source}: skipped {summary}", VeilcapWarning, stacklevel=3)
    return list(examples.values())


def _locate(source: Path, photo: str, by_name: dict[str, list[Path]]) -> Path | None:
    """The shallowest file whose path ends as `photo` does, whatever the letter case and the kind of slash."""
    written = PureWindowsPath(photo)
    folders = [folded(part) for part in written.parts[:-1]]
    files = by_name.get(folded(written.name), [])
    files = [
        file
        for file in files
        if [folded(part) for part in file.parts[-len(folders) - 1 : -1]] == folders
    ]
    files = [file for file in files if file.name == written.name] or files
    if len(files) > 1 and len(files[0].parts) == len(files[1].parts):
        raise VeilcapError(
            f"{source}: {photo} could be {files[0]} or {files[1]}; write its folder too, and its suffix"
        )
    return (
        files[0]
        if files
        else direct
        if (direct := source.parent / written.as_posix()).is_file()
        else None
    )


def _complete(source: Path, splits: dict[str, str], corpus: str) -> dict[str, str]:
    """Make the splits that the files do not give, from the photos' names alone."""
    given = set(splits.values())
    halved = (
        corpus == "coco" and given <= {"train", "dev"} and "dev" in given
    )  # its test captions are not public
    wanted = ["dev", "test"] if halved else sorted({"dev", "test"} - given)
    pool = [name for name in splits if splits[name] in (["dev"] if halved else ["train", ""])]
    if not wanted or not pool:
        return splits
    size = min(len(pool) // 2, 5000) if halved else min(max(len(pool) // 8, len(pool) > 2), 1000)
    held_out = sorted(pool, key=lambda name: hashlib.sha256(name.encode()).digest())[
        : size * len(wanted)
    ]
    origin = (
        "there is no dataset_coco.json, so val is divided"
        if halved
        else "its files do not give every split"
    )
    outcome = (
        f"{size} photos are held out by name for {' and for '.join(wanted)} (not a published split)"
    )
    log.info("%s: %s; %s", source, origin, outcome)
    return splits | dict.fromkeys(pool, "train") | dict(zip(held_out, wanted * size, strict=True))
