"""95% intervals: the percentile bootstrap over photos for caption scores, and Wilson's for rates.

A function for caption scores takes one run's `Scores.photos`, or a list of several seeds' runs,
which are then averaged. An interval says how much a score depends on which photos were tested. It
does not cover how much the score varies from one training to the next.
"""

import functools
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from veilcap.evaluation.counts import METRICS, PhotoScores, from_sums, overall, tabulate
from veilcap.support.errors import UsageError

Runs = PhotoScores | Sequence[PhotoScores]
RESAMPLES = 2000
_PERCENTILES = (2.5, 97.5)


def aggregate(photos: Runs) -> dict[str, Any]:
    """The corpus-level scores of these photos, as in `Scores.overall`."""
    runs = [overall(run) for run in _runs(photos)]
    means = {}
    for metric in METRICS:
        scores = [run[metric] for run in runs]
        means[metric] = None if None in scores else sum(scores) / len(scores)
    return means


def bootstrap(photos: Runs, seed: int = 0) -> dict[str, tuple[float, float]]:
    """Each metric's (low, high). METEOR is left out if it was unavailable."""
    runs = _runs(photos)
    names = _shared_names(runs)
    return _intervals(_resampled(runs, names, seed))


def paired(photos_a: Runs, photos_b: Runs, seed: int = 0) -> dict[str, tuple[float, float, float]]:
    """Each metric's (a - b, low, high).

    Both sides get the same resamples, so what makes a photo hard for both cancels.
    """
    runs_a = _runs(photos_a)
    runs_b = _runs(photos_b)
    names = _shared_names(runs_a + runs_b)
    differences = _resampled(runs_a, names, seed) - _resampled(runs_b, names, seed)
    scores_a = aggregate(runs_a)
    scores_b = aggregate(runs_b)
    results = {}
    for metric, (low, high) in _intervals(differences).items():
        results[metric] = (scores_a[metric] - scores_b[metric], low, high)
    return results


def wilson(successes: float, n: int) -> tuple[float, float]:
    """The interval of a rate, in 0..1.

    Unlike the normal approximation's, it has a width even when all or none succeed.
    """
    if not 0 <= successes <= n:
        raise UsageError(f"{successes} successes in {n} trials is not a rate")
    if n == 0:
        return 0.0, 1.0
    z = NormalDist().inv_cdf(_PERCENTILES[1] / 100)
    centre = (successes + z**2 / 2) / (n + z**2)
    variance = successes * (n - successes) / n
    radius = z * (variance + z**2 / 4) ** 0.5 / (n + z**2)
    # At the ends the formula gives 0 and 1 only up to rounding.
    low = centre - radius if successes > 0 else 0.0
    high = centre + radius if successes < n else 1.0
    return low, high


def rate(values: np.ndarray) -> tuple[float, float]:
    """Wilson's interval for the mean of values from 0 to 100."""
    low, high = wilson(values.sum() / 100, len(values))
    return 100 * low, 100 * high


def of_mean(values: np.ndarray) -> tuple[float, float]:
    """The bootstrap's interval for a plain mean."""
    rng = np.random.default_rng(0)
    resamples = rng.choice(values, (RESAMPLES, len(values)))
    low, high = np.percentile(resamples.mean(axis=1), _PERCENTILES)
    return low, high


def of_paired_rates(a: np.ndarray, b: np.ndarray) -> tuple[float, float]:
    """The interval for the mean of a - b, where each value is 0 or 100.

    It is Newcombe's (1998) combination of the two Wilson intervals. The bootstrap would give an
    interval of no width whenever the two agree on every photo.
    """
    mean_a = a.mean()
    mean_b = b.mean()
    covariance = ((a - mean_a) * (b - mean_b)).mean()
    if covariance > 0:
        continuity_correction = 100**2 / (2 * len(a))
        covariance = max(covariance - continuity_correction, 0)
    correlation = covariance / (a.std() * b.std()) if covariance else 0

    # The difference is lowest where a is low and b is high, so b's two margins trade places.
    margins_a = abs(rate(a) - mean_a)  # below, above
    margins_b = abs(rate(b) - mean_b)[::-1]  # above, below
    shared = 2 * correlation * margins_a * margins_b
    below, above = np.sqrt(margins_a**2 - shared + margins_b**2)
    difference = (a - b).mean()
    return difference - below, difference + above


def _runs(photos: Runs) -> list[PhotoScores]:
    if not photos:
        raise UsageError("there are no photos to score")
    return [photos] if isinstance(photos, Mapping) else list(photos)


def _shared_names(runs: Sequence[PhotoScores]) -> list[str]:
    """The names of the photos, which must be the same in every run."""
    for run in runs:
        unshared = run.keys() ^ runs[0].keys()
        if unshared:
            raise UsageError(
                f"{min(unshared)}: is in one run and not in another; "
                "compare runs on the same photos"
            )
    return sorted(runs[0])


def _intervals(resampled: np.ndarray) -> dict[str, tuple[float, float]]:
    """The middle 95% of scores (resamples, metrics), for each metric that was available."""
    lows, highs = np.percentile(resampled, _PERCENTILES, axis=0).tolist()
    intervals = {}
    for metric, low, high in zip(METRICS, lows, highs, strict=True):
        if not np.isnan(low):
            intervals[metric] = (low, high)
    return intervals


def _resampled(runs: Sequence[PhotoScores], names: Sequence[str], seed: int) -> np.ndarray:
    """The runs' mean scores on each resample of the photos: (resamples, metrics)."""
    tables = np.stack([tabulate(run, names) for run in runs])  # (runs, photos, counts)
    sums = _times_drawn(len(names), seed) @ tables  # (runs, resamples, counts)
    return from_sums(sums).mean(0)


@functools.lru_cache(4)
def _times_drawn(photos: int, seed: int) -> np.ndarray:
    """How often each resample draws each photo: (resamples, photos)."""
    rng = np.random.default_rng(seed)
    times = np.empty((RESAMPLES, photos), np.uint8)
    for resample in range(RESAMPLES):
        drawn = rng.integers(photos, size=photos)
        times[resample] = np.bincount(drawn, minlength=photos)
    return times
