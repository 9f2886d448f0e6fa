"""Figures at the operating threshold, and the counts from which that threshold is chosen."""

from collections.abc import Sequence

import numpy as np

from fedpath.arrays import Floats
from fedpath.logits import logit_of
from fedpath.metrics.figures import OPERATING_GRID, Confusion, MeasureName, Sweep
from fedpath.metrics.outcome import Outcome
from fedpath.metrics.statistics import ratio


class Rate:
    """One sum over the cases, divided by another."""

    def __init__(self, outcomes: Sequence[Outcome], part: Floats, whole: Floats) -> None:
        self._terms = np.column_stack([part, whole])
        self.width = len(outcomes)
        self.patients = len({o.patient for o, n in zip(outcomes, whole, strict=True) if n})

    def __call__(self, weights: Floats) -> Floats:
        return ratio(*(weights @ self._terms).T)


def _cells(outcomes: Sequence[Outcome]) -> Floats:
    """Rows that mark the true negatives, false positives, false negatives and true positives."""
    return np.eye(4)[:, [2 * o.positive + o.called for o in outcomes]]


def confusion(outcomes: Sequence[Outcome]) -> Confusion:
    tn, fp, fn, tp = _cells(outcomes).sum(axis=1).astype(int).tolist()
    return Confusion(true_negatives=tn, false_positives=fp, false_negatives=fn, true_positives=tp)


def rates(outcomes: Sequence[Outcome]) -> dict[MeasureName, Rate]:
    tn, fp, fn, tp = _cells(outcomes)
    clean = np.array([o.matches is not None and not o.positive for o in outcomes], float)
    return {
        "false_per_slide": Rate(outcomes, clean * [o.false_calls for o in outcomes], clean),
        "sensitivity": Rate(outcomes, tp, tp + fn),
        "specificity": Rate(outcomes, tn, tn + fp),
        "precision": Rate(outcomes, tp, tp + fp),
        "f1": Rate(outcomes, 2 * tp, 2 * tp + fp + fn),
        "accuracy": Rate(outcomes, tp + tn, tp + tn + fp + fn),
    }


def sweep(outcomes: Sequence[Outcome]) -> Sweep:
    """Of outcomes that are scored in logits, and have both classes."""
    thresholds = np.array([logit_of(chance) for chance in OPERATING_GRID])
    called = np.array([o.score for o in outcomes])[:, None] >= thresholds
    positive = np.array([o.positive for o in outcomes])
    return Sweep(
        sensitivity=called[positive].mean(axis=0).tolist(),
        specificity=(~called[~positive]).mean(axis=0).tolist(),
    )
