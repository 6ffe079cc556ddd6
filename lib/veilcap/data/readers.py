"""Recognising a corpus on the disk: its caption files, its photos and its splits."""

import hashlib
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from veilcap.data.caption_files import Caption, read_captions
from veilcap.data.corpus import Corpus, Example
from veilcap.errors import VeilcapError, VeilcapWarning
from veilcap.files import folded
from veilcap.progress import log
from veilcap.tabular import read_text

# Caption files by name, the most telling first, with the corpus that each one means.
LAYOUTS = (
    (r"flickr8k\.token\.txt", "flickr8k"),
    (r"dataset_flickr8k\.json", "flickr8k"),
    (r"dataset_flickr30k\.json", "flickr30k"),
    (r"dataset_coco\.json", "coco"),
    (r"results_20130124\.token", "flickr30k"),
    (r"captions_(train|val)2017\.json", "coco"),
    (r"captions_(train|val)2014\.json", "coco"),
    (r"(captions|metadata)\.(csv|tsv|txt|jsonl?)", ""),
    (r"results\.csv", ""),
    (r".*\.(csv|tsv|jsonl|token)", ""),
    (r".*\.json", ""),
)
SPLITS = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["dev", "val", "valid", "validation"], "dev"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_SPLIT_LIST = re.compile(r"flickr_8k\.(train|dev|test)images\.txt")
_COCO = re.compile(r"captions_(train|val)\d{4}\.json")
_DEPTH = 3


def load_corpus(path: str | Path, name: str | None = None) -> Corpus:
    """Read the corpus in a folder, or the one that a caption file describes. Each split is sorted by name.

    With `name`, the corpus must be that one, and `path` may also be the folder above it.
    """
    path = Path(path).expanduser()
    if name and (path / name).is_dir():
        path = path / name
    root, files = _survey(path)
    sources, found = _sources(path, files, name)
    captions = [caption for source in sources for caption in _read(source)]
    found = found or _flickr(sources[0], captions) or root.resolve().name
    if name and found != name:
        raise VeilcapError(f"{path}: holds the corpus {found!r}, not {name!r}")
    lists = {match[1]: file for file in reversed(files) if (match := _SPLIT_LIST.fullmatch(file.name.lower()))}
    splits = _listed(lists) if found == "flickr8k" and lists else _stated(sources[0], captions)
    examples = _examples(root, files, sources[0], captions, splits)
    splits = _complete(sources[0], {photo: splits.get(photo, "") for photo in examples}, found)
    if empty := [split for split in ("train", "dev", "test") if split not in splits.values()]:
        warnings.warn(f"{sources[0]}: has no photos for {' or '.join(empty)}", VeilcapWarning, stacklevel=2)
    return Corpus(
        found, *(tuple(examples[n] for n in sorted(examples) if splits[n] == s) for s in ("train", "dev", "test"))
    )


def folder_captions(folder: Path) -> list[Caption]:
    """Every caption of the corpus in a folder. Its photos need not be there."""
    return [caption for source in _sources(folder, _survey(folder)[1])[0] for caption in read_captions(source)]


def _survey(path: Path) -> tuple[Path, list[Path]]:
    if not path.exists():
        raise VeilcapError(f"{path}: no such file or folder")
    root = path if path.is_dir() else path.absolute().parent
    if path.is_file() and root.name.lower() in ("annotations", "flickr8k_text"):
        root = root.parent
    return root, list(_walk(root))


def _walk(root: Path) -> Iterator[Path]:
    """Visible files, the shallowest first."""
    level = [root]
    for _ in range(_DEPTH + 1):
        folders, level = level, []
        for folder in folders:
            _, inner, names = next(os.walk(folder), ("", [], []))
            level += [folder / name for name in sorted(inner) if not name.startswith((".", "__MACOSX"))]
            yield from (folder / name for name in sorted(names) if not name.startswith("."))


def _sources(path: Path, files: Sequence[Path], wanted: str | None = None) -> tuple[list[Path], str]:
    """The caption files to read, and the corpus that their names mean, if any."""
    found = []
    for file in [path] if path.is_file() else (file for file in files if not file.name.endswith((".jpg", ".png"))):
        for rank, (pattern, name) in enumerate(LAYOUTS):
            if re.fullmatch(pattern, file.name.lower()):
                unlikely = pattern.startswith(".*") or bool(wanted and name and name != wanted)
                found.append(((unlikely, len(file.parts)), rank, name, file))
                break
    if not found and path.is_file():
        return [path], ""
    if not found:
        raise VeilcapError(f"{path}: no captions found; expected Flickr8k, Flickr30k, MSCOCO, or a captions.csv")
    nearest, best, corpus, first = min(found)
    # Karpathy's files come three to a folder, and only the photos could say which of them is meant.
    rivals = [f for at, rank, name, f in found if at == nearest and (rank == best or name not in ("", corpus))]
    if len(rivals) > 1 and not all(_COCO.fullmatch(f.name.lower()) and f.parent == first.parent for f in rivals):
        listed = ", ".join(str(file.relative_to(path)) for file in rivals[:4])
        raise VeilcapError(f"{path}: several files could hold the captions ({listed}); give the path of one")
    return rivals, corpus


def _read(source: Path) -> list[Caption]:
    captions = read_captions(source)
    if match := _COCO.fullmatch(source.name.lower()):
        return [replace(caption, split=match[1]) for caption in captions]
    return captions


def _flickr(source: Path, captions: Sequence[Caption]) -> str:
    """Kaggle's copies have everyday file names, so they are told by how their photos are named."""
    name, photos = source.name.lower(), {caption.photo for caption in captions}
    if name == "captions.txt" and all(re.fullmatch(r"\d+_[0-9a-f]{10}\.jpg(\.1)?", photo) for photo in photos):
        return "flickr8k"
    if (name == "results.csv" or "1000092795.jpg" in photos) and all(re.fullmatch(r"\d+\.jpg", p) for p in photos):
        return "flickr30k"
    return ""


def _listed(lists: dict[str, Path]) -> dict[str, str]:
    if missing := [split for split in ("train", "dev", "test") if split not in lists]:
        raise VeilcapError(f"{next(iter(lists.values())).with_name(f'Flickr_8k.{missing[0]}Images.txt')}: is missing")
    splits: dict[str, str] = {}
    for split, file in lists.items():
        for photo in read_text(file).split():
            if splits.setdefault(photo, split) != split:
                raise VeilcapError(f"{file}: {photo} is also in the {splits[photo]} split")
    return splits


def _stated(source: Path, captions: Sequence[Caption]) -> dict[str, str]:
    splits: dict[str, str] = {}
    for caption in (caption for caption in captions if caption.split):
        if caption.split not in SPLITS:
            raise VeilcapError(f"{source}: the split of {caption.photo} is {caption.split!r}; use train, dev or test")
        if splits.setdefault(caption.photo, SPLITS[caption.split]) != SPLITS[caption.split]:
            raise VeilcapError(f"{source}: {caption.photo} is in two splits")
    return splits


def _examples(
    root: Path, files: Sequence[Path], source: Path, captions: Sequence[Caption], splits: dict[str, str]
) -> dict[str, Example]:
    texts: dict[str, list[str]] = {}
    for caption in captions:
        texts.setdefault(caption.photo, []).extend([caption.text] if caption.text else [])
    by_name: dict[str, list[Path]] = {}
    for file in files:
        by_name.setdefault(folded(file.name), []).append(file)
    examples: dict[str, Example] = {}
    skipped: dict[str, list[str]] = {}
    for photo in {**texts, **splits}:
        if splits and photo not in splits:
            reason = "in no split"
        elif not texts.get(photo):
            reason = "without a caption"
        elif located := _locate(source, photo, by_name):
            examples[photo] = Example(photo, located, tuple(texts[photo]))
            continue
        else:
            reason = "without a photo"
        skipped.setdefault(reason, []).append(photo)
    if blank := [caption.photo for caption in captions if not caption.text and caption.photo in examples]:
        skipped["with an empty caption"] = blank
    summary = "; ".join(f"{len(names)} {reason}, such as {names[-1]}" for reason, names in skipped.items())
    if not examples:
        raise VeilcapError(f"{source}: none of its photos can be used from {root}: {summary}")
    if set(skipped) == {"in no split"} and source.name.lower() == "flickr8k.token.txt":
        log.info("%s: skipped %s", source, summary)  # true of every complete copy, so no cause for a warning
    elif skipped:
        warnings.warn(f"{source}: skipped {summary}", VeilcapWarning, stacklevel=3)
    return examples


def _locate(source: Path, photo: str, by_name: dict[str, list[Path]]) -> Path | None:
    """The shallowest file whose path ends as `photo` does, whatever the letter case and the kind of slash."""
    written = PurePosixPath(photo.replace("\\", "/"))
    parts = [folded(part) for part in written.parts]
    files = by_name.get(folded(written.name), [])
    files = [file for file in files if [folded(part) for part in file.parts[-len(parts) :]] == parts]
    files = [file for file in files if file.name == written.name] or files
    if len(files) > 1 and len(files[0].parts) == len(files[1].parts):
        raise VeilcapError(f"{source}: {photo} could be {files[0]} or {files[1]}; write its folder too")
    if files:
        return files[0]
    return source.parent / written if (source.parent / written).is_file() else None


def _complete(source: Path, splits: dict[str, str], corpus: str) -> dict[str, str]:
    """Make the splits that the files do not give, from the photos' names alone."""
    given = set(splits.values())
    if given == {""}:
        pool, wanted, size = list(splits), ["dev", "test"], min(max(len(splits) // 8, len(splits) > 2), 1000)
        origin = "there are no split files"
    elif corpus == "coco" and given <= {"train", "dev"} and "dev" in given:
        pool, wanted = [name for name in splits if splits[name] == "dev"], ["dev", "test"]
        size = min(len(pool) // 2, 5000)
        origin = "MSCOCO's test captions are not public and dataset_coco.json is not there, so val is divided"
    elif "train" in given and len(given) < 3:
        pool, wanted = [name for name in splits if splits[name] == "train"], sorted({"dev", "test"} - given)
        size, origin = min(max(len(pool) // 8, len(pool) > 2), 1000), f"no photo is marked {' or '.join(wanted)}"
    else:
        return splits
    made = dict.fromkeys(pool, "train")
    for rank, name in enumerate(_shuffled(pool)[: size * len(wanted)]):
        made[name] = wanted[rank % len(wanted)]
    log.info(
        "%s: %s; %d photos are held out by name for %s (not a published split)",
        source,
        origin,
        size,
        " and for ".join(wanted),
    )
    return splits | made


def _shuffled(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())
