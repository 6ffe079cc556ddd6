"""Time the library beside plain baselines, and print the ratios. Run it on an idle machine, as `make bench`.

The exit status is 1 if a pair misses its bar or its two sides disagree.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import pairs

from veilcap.data.sources import Sources
from veilcap.regions import yunet
from veilcap.studies.records import provenance
from veilcap.support.errors import UsageError, VeilcapError
from veilcap.support.files import make_folder, write_json


@dataclass(frozen=True)
class Pair:
    """Against a slow baseline the bar is a least speed-up; against a `limit`, the most times as long as it."""

    against: str
    bar: float
    measure: Callable[[pairs.Inputs], pairs.Result | str]
    limit: bool = False


PAIRS = {
    "beam-search": Pair("one photo at a time, no cache", 10, pairs.beam_search),
    "caption": Pair("the bare backbone", 1.25, pairs.caption, limit=True),
    "caption-released": Pair(
        "release 0.1.0's way", 2, partial(pairs.caption_released, count=250, rounds=1)
    ),
    "first-caption": Pair(
        "release 0.1.0's way", 1, partial(pairs.caption_released, count=1, rounds=3)
    ),
    "fine-tuning": Pair("an encoder pass per caption", 4, pairs.fine_tuning),
    "training-step": Pair("a plain loop over timm's models", 1, pairs.training_step),
    "targeted-attack": Pair("the paper's 100 steps", 3, pairs.targeted_attack),
    "attack-step": Pair("the bare backbone, both ways", 1.2, pairs.attack_step, limit=True),
    "reward": Pair("pycocoevalcap", 10, pairs.reward),
    "drpe-reused": Pair("two bare FFTs", 2, partial(pairs.drpe_batch, fresh=False), limit=True),
    "drpe-fresh": Pair("two bare FFTs", 2, partial(pairs.drpe_batch, fresh=True), limit=True),
    "protect": Pair("deface", 1, pairs.protect),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="PAIR", help=f"any of {', '.join(PAIRS)}; by default all"
    )
    parser.add_argument(
        "--data",
        type=Path,
        help="Flickr8k's folder; by default the fetched one, or else the samples",
    )
    parser.add_argument(
        "--faces", type=Path, help="a folder of WIDER FACE, as detection.py takes it"
    )
    parser.add_argument("--deface", type=Path, help="the folder with deface and its python")
    parser.add_argument("--attacked", type=int, default=6, help="the photos of the targeted attack")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("runs/speed"), help="a folder for the records"
    )
    given = parser.parse_args()
    if unknown := sorted(set(given.names) - set(PAIRS)):
        parser.error(f"there is no pair {unknown[0]!r}: choose among {', '.join(PAIRS)}")
    if given.attacked < 1:
        parser.error("--attacked must be at least 1")
    if given.faces and not (given.faces / "wider_face_val_bbx_gt.txt").is_file():
        parser.error(f"{given.faces}: has no wider_face_val_bbx_gt.txt")
    make_folder(given.output)
    sources = Sources(given.data)
    try:
        corpus = sources.corpus("flickr8k")
    except UsageError:
        if given.data:
            raise
        corpus = sources.corpus("samples")
        print(
            "Without Flickr8k (--data), the few sample photos stand in, and start-up weighs far more in `caption`."
        )
    inputs, missed = pairs.Inputs(corpus, given.faces, given.deface, given.attacked), False
    for name in given.names or PAIRS:
        pair = PAIRS[name]
        if isinstance(result := pair.measure(inputs), str):
            print(f"{name:16} not measured: {result}")
            missed |= bool(given.names)
            continue
        ratio = result.ours / result.baseline if pair.limit else result.baseline / result.ours
        holds = result.agree and (ratio <= pair.bar if pair.limit else ratio >= pair.bar)
        verdict = "holds" if holds else "MISSED" if result.agree else "OUTPUTS DISAGREE"
        print(
            f"{name:16} {result.ours:8.4g} s against {result.baseline:8.4g} s ({pair.against}): {ratio:.2f} times "
            f"{'as long, at most' if pair.limit else 'as fast, at least'} {pair.bar}: {verdict}  {result.details}",
            flush=True,
        )
        head = provenance("cpu") | {
            "data": corpus.name,
            "yunet": "onnx" if yunet.model_file() else "yuface",
        }
        write_json(
            given.output / f"{name}.json",
            head | asdict(result) | {"ratio": ratio, "bar": pair.bar, "holds": holds},
        )
        missed |= not holds
    return int(missed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except VeilcapError as error:
        sys.exit(f"error: {error}")
