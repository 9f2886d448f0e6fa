"""Fixing the operating threshold on the training sites' validation."""

from collections.abc import Mapping

import numpy as np

from fedpath.bundle import OperatingPoint
from fedpath.logits import logit_of
from fedpath.messages.replies import Assessment
from fedpath.metrics.figures import OPERATING_GRID
from fedpath.plan.recipe import Thresholds


def choose_threshold(
    validation: Mapping[str, Assessment], planned: Thresholds, min_sensitivity: float
) -> tuple[Thresholds, OperatingPoint | None]:
    """The best sum of sensitivity and specificity, among thresholds that are sensitive enough.

    If none is, the most sensitive ones compete. A tie goes to the one nearest the plan's own.
    """
    sweeps = {site: answer.sweep for site, answer in validation.items() if answer.sweep}
    if planned.operating_probability or not sweeps:
        return planned, None
    figures = [validation[site].comparison.figures[0] for site in sweeps]
    positives = [one.positive_patients or 1 for one in figures]
    negatives = [one.negative_patients or 1 for one in figures]
    sensitivity = np.average([s.sensitivity for s in sweeps.values()], 0, positives).round(9)
    specificity = np.average([s.specificity for s in sweeps.values()], 0, negatives).round(9)

    def merit(at: int) -> tuple[float, float, float]:
        distance = abs(logit_of(OPERATING_GRID[at]) - logit_of(planned.probability))
        youden = round(sensitivity[at] + specificity[at], 6)
        return min(sensitivity[at], min_sensitivity), youden, -distance

    best = max(range(len(OPERATING_GRID)), key=merit)
    point = OperatingPoint(
        sensitivity=sensitivity[best], specificity=specificity[best], sites=tuple(sweeps)
    )
    return planned.replace(operating_probability=OPERATING_GRID[best]), point
