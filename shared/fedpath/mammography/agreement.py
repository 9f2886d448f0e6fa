"""How well two readers' boxes agree."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedpath.plan.mammography import Band

Box = tuple[float, float, float, float]
"""The least x and y, then the greatest."""

BANDS: dict[Band, float] = {
    "poor": -1,
    "moderate": 0.9,
    "substantial": 0.95,
    "almost perfect": 0.99,
}
"""The concordance from which each holds."""


class Agreement(NamedTuple):
    ccc: float
    """0 for a box that overlaps none of the other reader's."""
    iou: float

    @property
    def band(self) -> Band:
        return [band for band, lowest in BANDS.items() if self.ccc >= lowest][-1]


def iou(one: Box, other: Box) -> float:
    sides = np.minimum(one[2:], other[2:]) - np.maximum(one[:2], other[:2])
    shared = float(sides.clip(0).prod())
    return shared / (sum((b[2] - b[0]) * (b[3] - b[1]) for b in (one, other)) - shared)


def concordance(one: Box, other: Box) -> float:
    """Lin's, over the four coordinates."""
    moments = np.cov(one, other, bias=True)
    return float(2 * moments[0, 1] / (moments.trace() + (np.mean(one) - np.mean(other)) ** 2))


def agreement(first: Sequence[Box], second: Sequence[Box]) -> Agreement:
    """Each box is paired with the other reader's that it overlaps most. The worst pair counts."""

    def paired(box: Box, others: Sequence[Box]) -> Agreement:
        overlap, other = max(((iou(box, other), other) for other in others), default=(0, box))
        return Agreement(concordance(box, other) if overlap else 0, overlap)

    return min([*(paired(box, second) for box in first), *(paired(box, first) for box in second)])
