"""Drawing patients with replacement, and intervals that stay honest on few of them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from fedpath.arrays import Floats, Integers, Mask
from fedpath.metrics.outcome import Outcome, patients_of
from fedpath.metrics.statistics import Statistic

_CELLS_AT_ONCE = 200_000

K = TypeVar("K")


def batches(count: int, width: int) -> Iterator[int]:
    """How many of `count` rows to take each time, so that they stay in the processor's cache."""
    rows = max(1, _CELLS_AT_ONCE // max(1, width))
    return (min(rows, count - start) for start in range(0, count, rows))


def bootstrap(
    outcomes: Sequence[Outcome], statistics: Mapping[K, Statistic], count: int
) -> dict[K, Floats]:
    """The replicates of statistics of these cases, all on the same resamples."""
    if not statistics:
        return {}
    width = max(statistic.width for statistic in statistics.values())
    parts = [
        [statistic(weights) for statistic in statistics.values()]
        for weights in _resamples(*patients_of(outcomes), batches(count, width))
    ]
    return dict(zip(statistics, np.concatenate(parts, axis=1), strict=True))


def _resamples(patient_of: Integers, positive: Mask, sizes: Iterator[int]) -> Iterator[Floats]:
    """Weights per case. Positive and negative patients are drawn apart, so neither runs out."""
    strata = [np.flatnonzero(positive), np.flatnonzero(~positive)]
    # A generator per stratum makes the draws independent of the sizes of the batches.
    generators = np.random.default_rng(0).spawn(len(strata))
    patients = len(positive)
    for rows in sizes:
        drawn = np.hstack(
            [
                members[(rng.random((rows, len(members))) * len(members)).astype(np.intp)]
                for members, rng in zip(strata, generators, strict=True)
            ]
        )
        drawn += np.arange(rows)[:, None] * patients
        counts = np.bincount(drawn.ravel(), minlength=rows * patients).reshape(rows, patients)
        yield counts.take(patient_of, axis=1).astype(float)


def share_interval(replicates: Floats, patients: int) -> tuple[float, float]:
    """Percentiles, as if one more patient had gone wholly wrong, or for the upper end wholly right.

    A resample cannot hold a kind of patient whom the cohort lacks, so plain percentiles have no
    width at a perfect score. The extra patient weighs what a Bayesian bootstrap would give one;
    at a perfect score, that makes the interval Clopper and Pearson's.
    """
    extra = 1 - _uniform(len(replicates)) ** (1 / max(1, patients))
    kept = replicates * (1 - extra)
    return _lower(np.minimum(kept, replicates)), min(_upper(kept + extra), 1)


def count_interval(replicates: Floats, patients: int) -> tuple[float, float]:
    """For events per case. The upper end allows for one more, so that at 0 it is Poisson's."""
    extra = -np.log(_uniform(len(replicates))) / max(1, patients)
    return _lower(replicates), _upper(replicates + extra)


def _lower(values: Floats) -> float:
    return float(np.nanpercentile(values, 2.5))


def _upper(values: Floats) -> float:
    return float(np.nanpercentile(values, 97.5))


def _uniform(count: int) -> Floats:
    """Evenly spread, which adds no noise, since the replicates are in random order."""
    return (np.arange(count) + 0.5) / count
