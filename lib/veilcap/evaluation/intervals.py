"""95% intervals: the percentile bootstrap over photos for caption scores, and Wilson's for rates.

A caption score's function takes one run's `Scores.photos`, or a list of several seeds', which are then averaged.
An interval says how much the score depends on which photos were tested. It does not cover the luck of training.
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
_TAILS = (2.5, 97.5)


def aggregate(photos: Runs) -> dict[str, Any]:
    """The corpus-level scores of these photos, as in `Scores.overall`."""
    scores = [overall(run) for run in _runs(photos)]
    return {
        m: None if any(s[m] is None for s in scores) else sum(s[m] for s in scores) / len(scores)
        for m in METRICS
    }


def bootstrap(photos: Runs, seed: int = 0) -> dict[str, tuple[float, float]]:
    """Each metric's (low, high). METEOR is left out if it was unavailable."""
    runs = _runs(photos)
    low, high = np.percentile(_resampled(runs, _names(runs), seed), _TAILS, axis=0).tolist()
    return {
        metric: (low[at], high[at]) for at, metric in enumerate(METRICS) if not np.isnan(low[at])
    }


def paired(photos_a: Runs, photos_b: Runs, seed: int = 0) -> dict[str, tuple[float, float, float]]:
    """Each metric's (a - b, low, high). Both sides get the same resamples, so what makes a photo hard cancels."""
    a, b = _runs(photos_a), _runs(photos_b)
    names = _names([*a, *b])
    differences = _resampled(a, names, seed) - _resampled(b, names, seed)
    low, high = np.percentile(differences, _TAILS, axis=0).tolist()
    first, second = aggregate(a), aggregate(b)
    return {
        m: (first[m] - second[m], low[at], high[at])
        for at, m in enumerate(METRICS)
        if not np.isnan(low[at])
    }


def wilson(successes: float, n: int) -> tuple[float, float]:
    """The interval of a rate, in 0..1. Unlike the normal one, it is not empty when all or none succeed."""
    if not 0 <= successes <= n:
        raise UsageError(f"{successes} successes in {n} trials is not a rate")
    if n == 0:
        return 0.0, 1.0
    z = NormalDist().inv_cdf(_TAILS[1] / 100)
    centre = (successes + z**2 / 2) / (n + z**2)
    radius = z * (successes * (n - successes) / n + z**2 / 4) ** 0.5 / (n + z**2)
    return (centre - radius if successes else 0.0), (centre + radius if successes < n else 1.0)


def rate(values: np.ndarray) -> tuple[float, float]:
    """Wilson's interval for the mean of values from 0 to 100."""
    low, high = wilson(values.sum() / 100, len(values))
    return 100 * low, 100 * high


def of_mean(values: np.ndarray) -> tuple[float, float]:
    """The bootstrap's interval for a plain mean."""
    low, high = np.percentile(
        np.random.default_rng(0).choice(values, (RESAMPLES, len(values))).mean(axis=1), _TAILS
    )
    return low, high


def of_paired_rates(a: np.ndarray, b: np.ndarray) -> tuple[float, float]:
    """Of the mean of a - b, each 0 or 100, by Newcombe's (1998) combination of their Wilson intervals.

    The bootstrap would give an interval of no width whenever the two agree on every photo.
    """
    covariance = ((a - a.mean()) * (b - b.mean())).mean()
    if covariance > 0:
        covariance = max(covariance - 100**2 / (2 * len(a)), 0)  # the continuity correction
    correlation = covariance / (a.std() * b.std()) if covariance else 0
    p, q = abs(rate(a) - a.mean()), abs(rate(b) - b.mean())[::-1]
    below, above = np.sqrt(p**2 - 2 * correlation * p * q + q**2)
    return (a - b).mean() - below, (a - b).mean() + above


def _runs(photos: Runs) -> list[PhotoScores]:
    if not photos:
        raise UsageError("there are no photos to score")
    return [photos] if isinstance(photos, Mapping) else list(photos)


def _names(runs: Sequence[PhotoScores]) -> list[str]:
    for run in runs:
        if odd := run.keys() ^ runs[0].keys():
            raise UsageError(
                f"{min(odd)}: is in one run and not in another; compare runs on the same photos"
            )
    return sorted(runs[0])


def _resampled(runs: Sequence[PhotoScores], names: Sequence[str], seed: int) -> np.ndarray:
    """(resamples, metrics). A resample is a row of how often each photo was drawn, so its sums are one product."""
    tables = np.stack([tabulate(run, names) for run in runs])  # (runs, photos, counts)
    return from_sums(_times_drawn(len(names), seed) @ tables).mean(0)


@functools.lru_cache(4)
def _times_drawn(n: int, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    return np.array(
        [np.bincount(rng.integers(n, size=n), minlength=n) for _ in range(RESAMPLES)], np.uint8
    )
