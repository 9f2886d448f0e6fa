"""Choosing a round's samples: balanced between the classes, and spread evenly over the cases."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from shapely.geometry.base import BaseGeometry

from fedpath.arrays import Integers, Points
from fedpath.codes import Stage
from fedpath.errors import CaseError, CohortError
from fedpath.imaging.geometry import points_within
from fedpath.plan.training import Training
from fedpath.terminal import progress
from fedpath_client.cohort.case import Case, SetAside
from fedpath_client.modalities.interface import Modality

MAX_SAMPLES_PER_REGION = 32
"""In one round, so that a few mined regions cannot crowd out ordinary tissue."""


class Sample(NamedTuple):
    case: Case
    x: float
    y: float
    tumour: bool


def draw_samples(
    cases: Sequence[Case],
    modality: Modality,
    training: Training,
    rng: np.random.Generator,
    set_aside: SetAside,
) -> list[Sample]:
    total = min(max(round(training.tiles_per_case * len(cases)), 2), training.max_tiles)
    tumour_total = min(max(round(total * training.tumour_share), 1), total - 1)
    totals = {False: total - tumour_total, True: tumour_total}
    quotas = np.zeros((len(cases), 2), int)
    for tumour, count in totals.items():
        offering = [index for index, case in enumerate(cases) if modality.offers(case, tumour)]
        quotas[offering, int(tumour)] = _spread(count, len(offering), rng)

    pools: dict[bool, list[Sample]] = {False: [], True: []}
    with progress("Choosing tiles", len(cases), Stage.SAMPLING) as advance:
        for case, (normal, tumour_count) in zip(cases, quotas.tolist(), strict=True):
            try:
                if normal or tumour_count:
                    located = modality.locate(case, normal, tumour_count, rng)
                    for tumour, points in zip(pools, located, strict=True):
                        pools[tumour] += _samples(case, points, tumour)
            except CaseError as error:
                set_aside.add(case, error)
            advance(1)

    samples: list[Sample] = []
    for tumour, pool in pools.items():
        if not pool:
            raise CohortError(
                f"No training case gives {'tumour' if tumour else 'normal'} samples. Training "
                "needs readable cases of both classes. Positive slides need an `annotation`, and "
                "a stage of patches needs positive mammograms with `box_a`."
            )
        # Where a case was set aside, repeats of the others keep the balance.
        samples += [pool[index] for index in np.resize(rng.permutation(len(pool)), totals[tumour])]
    return [samples[index] for index in rng.permutation(total)]


def with_mined(
    samples: Sequence[Sample],
    regions: Sequence[tuple[Case, BaseGeometry]],
    training: Training,
    share: float,
    rng: np.random.Generator,
    marked: Sequence[tuple[Case, BaseGeometry]] = (),
) -> list[Sample]:
    """Mined samples take the places of normal ones, so every other sample stays as it was.

    Regions that a pathologist has `marked` as benign are served first.
    """
    normal = [index for index, sample in enumerate(samples) if not sample.tumour]
    views = min(max(round(training.tiles_per_case), 2), MAX_SAMPLES_PER_REGION)
    mined: list[Sample] = []
    for some in (marked, regions):
        total = min(int(len(normal) * share) - len(mined), views * len(some))
        for (case, region), count in zip(some, _spread(total, len(some), rng), strict=True):
            mined += _samples(case, points_within(region, count, rng), tumour=False)
    replaced = dict(zip(rng.permutation(normal).tolist(), mined, strict=False))
    return [replaced.get(index, sample) for index, sample in enumerate(samples)]


def _spread(total: int, places: int, rng: np.random.Generator) -> Integers:
    """As evenly as whole numbers allow."""
    each, extra = divmod(total, max(places, 1))
    return np.where(rng.permutation(places) < extra, each + 1, each)


def _samples(case: Case, points: Points, tumour: bool) -> list[Sample]:
    return [Sample(case, x, y, tumour) for x, y in points.tolist()]
