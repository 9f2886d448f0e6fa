"""Patch AUC on slides. Each slide keeps only counts by score, however many tiles it has."""

from collections.abc import Sequence

import numpy as np

from fedpath.arrays import Floats, Integers, Mask
from fedpath.metrics.outcome import Outcome
from fedpath.metrics.statistics import ratio

_BINS = 1024
_BINS_PER_UNIT = 96
"""Of asinh(logit): bins are 0.01 logits wide near 0, 1% of it further out, and reach past 100."""


def count_tiles(logits: Floats, tumour: Mask) -> Integers:
    """A row for the normal tiles, and one for the tumour tiles."""
    bins = np.floor(np.arcsinh(logits) * _BINS_PER_UNIT + _BINS / 2).clip(0, _BINS - 1)
    return np.bincount(bins.astype(int) + _BINS * tumour, minlength=2 * _BINS).reshape(2, _BINS)


class PatchAuc:
    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        kept = {case: o.tile_counts for case, o in enumerate(outcomes) if o.tile_counts is not None}
        counts = np.array(list(kept.values()), float).reshape(-1, 2, _BINS)
        normal, tumour = counts[:, 0], counts[:, 1]
        beaten = np.cumsum(normal, axis=1) - normal / 2
        self._cases = list(kept)
        self._normal, self._tumour = normal.sum(axis=1), tumour.sum(axis=1)
        used = tumour.any(axis=0)
        # Pairs of tiles won are a quadratic form in the weights; this takes its smaller factors.
        if len(kept) < used.sum():
            self._left, self._right = tumour @ beaten.T, np.eye(len(kept))
        else:
            self._left, self._right = tumour[:, used], beaten[:, used]
        self.width = len(outcomes)

    def __call__(self, weights: Floats) -> Floats:
        own = weights[:, self._cases]
        won = np.einsum("ij,ij->i", own @ self._left, own @ self._right)
        return ratio(won, (own @ self._tumour) * (own @ self._normal))
