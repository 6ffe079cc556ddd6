"""Which photos of a corpus are for training, for dev and for test.

Splits are kept as a mapping from each photo's name to "train", "dev" or "test". An empty text
stands for a photo whose split is not known.
"""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from veilcap.data.caption_fields import NAMES
from veilcap.data.caption_files import Caption
from veilcap.data.corpus import Example
from veilcap.support.errors import VeilcapError
from veilcap.support.progress import log
from veilcap.support.text_files import read_text

SPLITS = NAMES["splits"]  # each split, with a pattern of what other people call it
MOST_HELD_OUT = 1000  # photos, for each of dev and test
MOST_OF_COCO = 5000


def split_named(written: str) -> str:
    """The split that a word such as "val" means, or "" if it means none."""
    for split, pattern in SPLITS.items():
        if re.fullmatch(pattern, written):
            return split
    return ""


def split_in_path(parts: Sequence[str]) -> str:
    """The split that the first of these names means, such as "Test", "val2017" or "train_set"."""
    for name in parts:
        words = re.findall(r"[^\W\d_]+", name.lower())
        telling = [word for word in words if word not in NAMES["beside_split"]]
        if len(telling) == 1 and split_named(telling[0]):
            return split_named(telling[0])
    return ""


def folder_splits(root: Path, examples: Sequence[Example]) -> dict[str, str]:
    """Each photo's split by the folders that it lies in, below the corpus's own."""
    splits = {}
    for example in examples:
        folder = example.path.parent
        below = folder.relative_to(root).parts if folder.is_relative_to(root) else ()
        splits[example.name] = split_in_path(below)
    if len(set(splits.values())) == 1:  # one folder for all photos divides nothing
        return dict.fromkeys(splits, "")
    return splits


def flickr8k_lists(files: Sequence[Path]) -> list[Caption]:
    """The photos of Flickr8k's three lists, if they are there, each with its split and no text."""
    by_name = {file.name.lower(): file for file in reversed(files)}  # the shallowest wins
    lists = {}
    for split in SPLITS:
        name = f"flickr_8k.{split}images.txt"
        if name in by_name:
            lists[split] = by_name[name]
    missing = SPLITS.keys() - lists
    if lists and missing:
        expected = min(lists.values()).with_name(f"Flickr_8k.{min(missing)}Images.txt")
        raise VeilcapError(f"{expected}: is missing")

    listed = []
    for split, file in lists.items():
        for photo in read_text(file).split():
            listed.append(Caption(photo, "", split))
    return listed


def stated_splits(source: Path, captions: Sequence[Caption]) -> dict[str, str]:
    """The split of each photo whose captions state one."""
    statements = [(caption.photo, caption.split) for caption in captions if caption.split]
    splits: dict[str, str] = {}
    for photo, written in dict.fromkeys(statements):  # each of them once
        split = split_named(written)
        if not split:
            raise VeilcapError(
                f"{source}: the split of {photo} is {written!r}; use train, dev or test"
            )
        if splits.setdefault(photo, split) != split:
            raise VeilcapError(f"{source}: {photo} is in two splits")
    return splits


def all_splits(source: Path, splits: dict[str, str], corpus: str) -> dict[str, str]:
    """The splits, with those that the files do not give made from the photos' names alone."""
    given = set(splits.values())
    if corpus == "coco" and "dev" in given and given <= {"train", "dev"}:
        # MSCOCO's test captions are not public.
        reason = "there is no dataset_coco.json, so val is divided"
        wanted = ["dev", "test"]
        pool = [name for name in splits if splits[name] == "dev"]
        size = min(len(pool) // 2, MOST_OF_COCO)
    else:
        reason = "its files do not give every split"
        wanted = [split for split in ("dev", "test") if split not in given]
        pool = [name for name in splits if splits[name] in ("train", "")]
        size = min(len(pool) // 8, MOST_HELD_OUT)
        if len(pool) > 2:
            size = max(size, 1)
    if not wanted or not pool:
        return splits

    # A hash shuffles the names in the same way on every machine.
    pool.sort(key=lambda name: hashlib.sha256(name.encode()).digest())
    result = splits | dict.fromkeys(pool, "train")
    for name, split in zip(pool, wanted * size, strict=False):
        result[name] = split
    held_out = f"{size} photos are held out by name for {' and for '.join(wanted)}"
    log.info("%s: %s; %s (not a published split)", source, reason, held_out)
    return result
