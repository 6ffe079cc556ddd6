"""Small made-up records, whose right answers are known."""

import numpy as np

import veilcap
from veilcap.evaluation.counts import overall
from veilcap.studies.lab import Lab
from veilcap.studies.records import FORMAT, write_record
from veilcap.studies.rows import Cell, Row, plain
from veilcap.studies.store import record_name


def _record(study, name, seed, row, **more):
    machine = {
        "device": "cpu",
        "hardware": {"name": "Xeon"},
        "data": {"name": "made-up", "fingerprint": "a"},
    }
    head = {
        "format": FORMAT,
        "profile": "cpu",
        "study": study,
        "row": record_name(name, seed),
        "seed": seed,
    }
    return head | machine | {"settings": plain(row), "revision": row.revision} | more


def captioning(name, level, seed=0, noise=0, photos=40, meteor=True, bonus=0.0, row=None):
    """Photos differ widely and alike in every record; even photos have a region, and get `bonus` on top."""
    hard, own = (
        np.random.default_rng(0).uniform(0, 60, photos),
        np.random.default_rng(noise).normal(0, 1, photos),
    )
    each = {
        f"{n}.png": {
            "CIDEr": level + hard[n] + own[n] - own.mean() + bonus * (n % 2 == 0),
            "ROUGE_L": 20 + hard[n],
            "bleu_counts": [10, 10, 5 + n % 4, 4, 2, n % 3],
            "meteor_counts": [50 + n, 50, 100, 100, 2, 10] if meteor else None,
            "has_region": n % 2 == 0,
        }
        for n in range(photos)
    }
    row = row or Lab("cpu").rows_of("captioning").get(name, Row())
    return _record(
        "captioning",
        name,
        seed,
        row,
        encoder="frozen",
        distinct=0.5,
        scores=overall(each),
        photos=each,
    )


def cell(name, met, photos=50, turns=1):
    """The photos numbered in `met` meet their goal, and none does under noise."""

    def judged(success):
        return {
            "result": "a dog runs",
            "success": success,
            "precision": 0.5 + success / 2,
            "cl_score": 7,
        }

    entries = [
        {
            "file": f"{n}.png",
            "target": "a man runs",
            "keyword": "",
            "l2": 2,
            "rms": 1,
            "psnr": None,
            "steps": 9,
        }
        | judged(n in met)
        | {"readings": {"greedy": judged(n in met), "noise": judged(False)}}
        for n in range(photos)
        for _ in range(turns)
    ]
    row = Lab("cpu").rows_of("attacks").get(name, Cell())
    return _record(
        "attacks", name, 0, row, scores={"success": len(met) / photos, "steps": 9}, photos=entries
    )


def stored(folder, *records):
    """The photos of these records, once they are in the folder."""
    for number, record in enumerate(records):
        write_record(folder / f"{number}.json", record)
    return veilcap.results(folder, per_photo=True)
