"""Peak memory of the studies, on Linux. Each case runs in a process of its own.

A few batches of the heaviest `cpu` rows:
    python tests/benchmarks/study_memory.py heaviest --data FLICKR8K
A row on 8,000 and on 80,000 drawn scenes:
    python tests/benchmarks/study_memory.py growth
"""

import argparse
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from os import environ
from pathlib import Path

import torch

import veilcap
from veilcap.data.scenes import draw_scenes
from veilcap.data.sources import Sources
from veilcap.data.vocabulary import Vocabulary
from veilcap.models.checkpoints import build_captioner
from veilcap.studies import paper1
from veilcap.studies.attacking import measure_cell
from veilcap.studies.captioning import RunContext
from veilcap.studies.lab import Lab
from veilcap.studies.records import provenance
from veilcap.support.files import write_json
from veilcap.support.machine import peak_megabytes
from veilcap.training.loop import fit


def fine_tuning(context: RunContext) -> None:
    row = paper1.rows("cpu")["tune-all"]
    examples = context.sources.corpus(row.corpus).train
    texts = [text for example in examples for text in example.captions]
    model = build_captioner(row.model, Vocabulary.build(texts, row.min_count))
    train, dev = (context.inputs(row, model, split) for split in ("train", "dev"))
    train.examples = train.examples[: 2 * row.training.batch]
    dev.examples = dev.examples[:8]
    fit(model, train, dev, row.training, context.folder)


def cloaking(context: RunContext, name: str, photos: int) -> None:
    cell = Lab("cpu").row("cloaks", name)
    measure_cell(cell.but(photos=photos, steps=1), context, name)


def whole_row(context: RunContext, scenes: int) -> None:
    environ["VEILCAP_CACHE"] = str(context.folder / "cache")
    draw_scenes(context.folder / "scenes", scenes, seed=0, size=32)
    row = paper1.rows("demo")["proposed"].but(corpus="any", trained="none", epochs=1, batch=64)
    veilcap.train(row, context.folder / "scenes", context.folder / "run", device="cpu")


CASES = {
    "heaviest": {
        "tune-all": fine_tuning,
        "cloak-say-model": partial(cloaking, name="cloak-say-model", photos=10),
        "cloak-hide-smolvlm": partial(cloaking, name="cloak-hide-smolvlm", photos=1),
    },
    "growth": {f"{count} scenes": partial(whole_row, scenes=count) for count in (8_000, 80_000)},
}


def peak(case: Callable[[RunContext], None], data: Path | None) -> int | None:
    with tempfile.TemporaryDirectory() as folder:
        case(RunContext(Sources(data), torch.device("cpu"), 0, Path(folder)))
    return peak_megabytes()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=list(CASES))
    parser.add_argument("--data", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=Path("runs/memory"))
    given = parser.parse_args()

    peaks = {}
    for name, case in CASES[given.what].items():
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            peaks[name] = pool.submit(peak, case, given.data).result()
        print(f"{name}: {peaks[name]} MB", flush=True)
    write_json(given.output / f"{given.what}.json", provenance("cpu") | {"peak_megabytes": peaks})


if __name__ == "__main__":
    try:
        main()
    except veilcap.VeilcapError as error:
        raise SystemExit(f"error: {error}") from None
