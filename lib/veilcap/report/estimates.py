"""Means and paired gaps with 95% intervals, from the lines of `results(per_photo=True)`. Rates are in per cent.

Caption scores are bootstrapped as notebook 02 shows. What is yes or no gets Wilson's interval. The photo is the unit:
where it was attacked several times, or in several rows, it counts once, with its mean.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from veilcap.evaluation import intervals
from veilcap.evaluation.counts import METRICS, PhotoScores
from veilcap.support.errors import UsageError

Pair = tuple[str, str]
COUNTED = (
    "success",
    "kar",
    "similar_kar",
    "clean_kept",
    "face",
    "face_by_keen_search",
    "invents_person",
    "invents_cover",
)
RATES = (*COUNTED, "precision", "recall", "precision_anywhere", "recall_anywhere", "tpr", "trr")


class Estimate(NamedTuple):
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan

    def __format__(self, spec: str) -> str:
        if math.isnan(self.value):
            return "unavailable"
        return "{} [{}, {}]".format(*(format(number, spec or ".1f") for number in self))


def estimate(photos: pd.DataFrame, measure: str) -> Estimate:
    """The measure over these lines, which for a caption score are one row's. Its seeds are averaged."""
    return _estimates(photos, [measure])[measure]


def estimates(
    photos: pd.DataFrame, rows: Iterable[str], measures: Sequence[str] = METRICS
) -> pd.DataFrame:
    """An `Estimate` for each row and measure, or NaN if it has no record. Like the papers, it shows one seed."""
    first = dict(
        iter(photos[photos.seed == photos.groupby("row").seed.transform("min")].groupby("row"))
    )
    lines = {row: _estimates(first[row], measures) if row in first else {} for row in rows}
    return pd.DataFrame(
        list(lines.values()), pd.Index(list(lines), name="row"), list(measures), object
    )


def gaps(
    photos: pd.DataFrame,
    pairs: Iterable[Pair] | Mapping[str, Sequence[Pair]],
    measure: str | Pair = "CIDEr",
    luck: float = 0.0,
    printed: pd.Series | None = None,
) -> pd.DataFrame:
    """For each pair of rows, the first minus the second, on the photos and seeds that they share.

    A mapping names groups of attack rows' pairs, which are pooled. Two measures are one for each side. `least` and
    `most` are the bounds that a verdict must respect: of the interval, of each seed's own gap and, with one seed, of
    `luck` to either side. `printed` has a paper's values by row, whose gap is then given as `paper`.
    """
    groups = pairs if isinstance(pairs, Mapping) else {f"{a} − {b}": [(a, b)] for a, b in pairs}
    runs: dict[str, dict[int, pd.DataFrame]] = {}
    named = photos.row.isin([row for group in groups.values() for pair in group for row in pair])
    for (row, seed), run in _runs(photos[named]).items():
        runs.setdefault(row, {})[seed] = run
    lines, measures = {}, (measure, measure) if isinstance(measure, str) else measure
    for label, group in groups.items():
        found = [_paired_runs(runs.get(a, {}), runs.get(b, {})) for a, b in group]
        line = _gap([pair for some in found for pair in some], *measures) or {"gap": math.nan}
        if "seeds" in line:
            (value, low, high), spread = line["gap"], luck * (len(line["seeds"]) < 2)
            bounds = low, high, value - spread, value + spread, *line["seeds"]
            line |= {"least": np.min(bounds), "most": np.max(bounds)}
        if printed is not None:
            line["paper"] = fmean(
                printed.get(a, math.nan) - printed.get(b, math.nan) for a, b in group
            )
        made = sum(map(bool, found))
        lines[label + f" ({made} of {len(group)} pairs)" * (0 < made < len(group))] = line
    columns = ["gap", "least", "most", "seeds", "photos", "paper"]
    return pd.DataFrame(list(lines.values()), pd.Index(list(lines), name="comparison"), columns)


def _runs(photos: pd.DataFrame) -> dict[Any, pd.DataFrame]:
    """Each row's and seed's lines, which must come from one record."""
    runs = dict(iter(photos.groupby(["row", "seed"])))
    if mixed := [row for (row, _), run in runs.items() if run.path.nunique() > 1]:
        raise UsageError(
            f"the row {mixed[0]} stands in several profiles or studies here; take the lines of one"
        )
    return runs


def _estimates(photos: pd.DataFrame, measures: Sequence[str]) -> dict[str, Estimate]:
    found, runs = dict.fromkeys(measures, Estimate()), list(_runs(photos).values())
    for reading in {
        measure.rpartition(".")[0] for measure in measures if measure.rpartition(".")[2] in METRICS
    }:
        if runs and all(counts := [_counts(run, reading) for run in runs]):
            values, ends = intervals.aggregate(counts), intervals.bootstrap(counts)
            found |= {
                f"{reading}.{name}".lstrip("."): Estimate(values[name], *ends[name])
                for name in ends
            }
    for measure in measures:
        name = measure.rpartition(".")[2]
        if (
            name not in METRICS
            and (each := _pooled([_by_photo(run, measure) for run in runs])).size
        ):
            found[measure] = Estimate(
                each.mean(), *(intervals.rate if name in COUNTED else intervals.of_mean)(each)
            )
    return found


def _paired_runs(
    a: dict[int, pd.DataFrame], b: dict[int, pd.DataFrame]
) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
    """Both rows in each seed that they share, or else in their first. Runs on two copies of a corpus do not pair."""
    runs = [(a[seed], b[seed]) for seed in a if seed in b] or list(
        zip(a.values(), b.values(), strict=False)
    )[:1]
    copies = {
        (side.corpus.iloc[0], side["data.fingerprint"].iloc[0]) for pair in runs for side in pair
    }
    return runs if len(copies) == len(dict(copies)) else []


def _gap(
    runs: list[tuple[pd.DataFrame, pd.DataFrame]], first: str, second: str
) -> dict[str, Any] | None:
    (reading, _, name), other = first.rpartition("."), second.rpartition(".")[0]
    if name in METRICS:
        a, b = [_counts(x, reading) for x, _ in runs], [_counts(y, other) for _, y in runs]
        if len({frozenset(run) for run in a + b}) != 1 or not (
            found := intervals.paired(a, b).get(name)
        ):
            return None
        each = [
            intervals.aggregate(x)[name] - intervals.aggregate(y)[name]
            for x, y in zip(a, b, strict=True)
        ]
        return {"gap": Estimate(*found), "seeds": tuple(each), "photos": len(a[0])}
    sides = [_by_photo(x, first).align(_by_photo(y, second), join="inner") for x, y in runs]
    left, right = _pooled([x for x, _ in sides]), _pooled([y for _, y in sides])
    if not left.size:
        return None
    yes_or_no = name in COUNTED and np.isin([left, right], (0, 100)).all()
    ends = intervals.of_paired_rates(left, right) if yes_or_no else intervals.of_mean(left - right)
    return {"gap": Estimate((left - right).mean(), *ends), "seeds": (), "photos": left.size}


def _counts(run: pd.DataFrame, reading: str) -> PhotoScores:
    """A captioning run's photos as its record has them; none if it lacks that reading."""
    names = ["CIDEr", "ROUGE_L", "bleu_counts", "meteor_counts"]
    table = run.reindex(columns=[f"{reading}.{name}".lstrip(".") for name in names]).astype(object)
    lines = zip(run.photo, table.where(table.notna(), None).to_numpy().tolist(), strict=True)
    return {
        photo: dict(zip(names, values, strict=True))
        for photo, values in lines
        if values[0] is not None
    }


def _by_photo(run: pd.DataFrame, measure: str) -> pd.Series:
    scale = 100 if measure.rpartition(".")[2] in RATES else 1
    values = pd.Series(run.get(measure, math.nan), run.index, float) * scale
    return values.groupby(run.photo).mean().dropna()


def _pooled(runs: list[pd.Series]) -> np.ndarray:
    """Each photo's mean over the runs, in the order of their names."""
    return pd.concat(runs).groupby(level=0).mean().to_numpy() if runs else np.empty(0)
